# These need only NumPy. check_package.py runs the tests that need pip, PyTorch and transformers.
function(flash_has_numpy result python)
  execute_process(COMMAND ${python} -c "import numpy; from typing import Unpack"
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(FLASH_NUMPY_PYTHON python3 VALIDATOR flash_has_numpy)
if(NOT FLASH_NUMPY_PYTHON)
  message(WARNING "The Python package will not be tested: found no Python 3.11 or later with NumPy")
  return()
endif()

function(flash_python_test name)
  add_test(NAME python-${name} COMMAND ${ARGN} ${FLASH_NUMPY_PYTHON} -B -m unittest test_${name}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_property(TEST python-${name} PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/python
    FLASHRT_LIBRARY=$<TARGET_FILE:flashrt> CC=${CMAKE_C_COMPILER} OMP_WAIT_POLICY=passive)
endfunction()

flash_python_test(abi)
if(FLASH_CPU)
  flash_python_test(numpy)
  flash_python_test(bad_input)
  flash_python_test(plans)
  flash_python_test(docs)
  if(FLASH_BUILD_RUNNER)
    flash_python_test(load)
  endif()
endif()
if(FLASH_CUDA AND TARGET flash-sim)
  flash_python_test(cuda $<TARGET_FILE:flash-sim> --arch sm_80 --)
endif()
