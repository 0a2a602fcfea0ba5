if(NOT TARGET flash-sim)
  return()
endif()
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# Runs test_NAME.py, after the command prefix that follows the name.
function(flash_sim_test name)
  string(REPLACE "-" "_" module test_${name})
  add_test(NAME simulator-${name} COMMAND ${ARGN} ${Python3_EXECUTABLE} -B -m unittest ${module}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(simulator-${name} PROPERTIES ENVIRONMENT FLASH_SIM=$<TARGET_FILE:flash-sim>)
endfunction()

flash_sim_test(calibration)
flash_sim_test(faults)
flash_sim_test(launcher)
flash_sim_test(driver flash-sim --arch sm_90 --)
flash_sim_test(instructions flash-sim --arch sm_90 --)
flash_sim_test(worst-rounding flash-sim --arch sm_90 --worst-rounding --)
if(FLASH_CUDA)
  flash_sim_test(shipped-forms ${CMAKE_COMMAND} -E env FLASHRT_LIBRARY=$<TARGET_FILE:flashrt>)
endif()
