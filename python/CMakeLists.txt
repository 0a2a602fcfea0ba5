# pip puts the library beside the modules. A wheel holds no links, so it is one file there.
if(SKBUILD)
  install(PROGRAMS $<TARGET_FILE:flashrt> DESTINATION flashrt RENAME libflashrt.so COMPONENT python)
endif()
