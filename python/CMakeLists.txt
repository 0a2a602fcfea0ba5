# pip puts the library beside the modules. A wheel holds no links, so it is one file there.
if(SKBUILD)
  # A build tree's search path is padded with empty entries, which mean the working directory.
  set_target_properties(flashrt PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
  install(PROGRAMS $<TARGET_FILE:flashrt> DESTINATION flashrt RENAME libflashrt.so COMPONENT python)
endif()
