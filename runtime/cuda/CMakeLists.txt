# The kernels become fat binaries inside libflashrt, which links no CUDA library.
set(FLASH_CUDA_ARCHITECTURES "75;80;90;100;120" CACHE STRING
  "Cards to build machine code for; 80 serves 86 and 89 too. If empty, only PTX is built")
option(FLASH_CUDA_SWEEP "Also build the candidate tilings that gpu-check --sweep times" OFF)

if(NOT nvcc_found)
  message(FATAL_ERROR "FLASH_CUDA is on, but nvcc 13 was not found; set FLASH_NVCC to its path")
endif()
file(REAL_PATH ${FLASH_NVCC} nvcc)
cmake_path(GET nvcc PARENT_PATH toolkit_bin)
find_path(FLASH_CUDA_INCLUDE cuda.h HINTS ${toolkit_bin}/.. PATH_SUFFIXES include
  targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include REQUIRED)

# Compiles kernels/SOURCE to PTX for architecture VIRTUAL, and that one PTX to machine code for each
# of CARDS, so every card runs the code that the simulator tests. Leaves NAME.fatbin, and ptxas's
# report in NAME.log. Going by way of an object file lets ccache keep the result.
function(flashrt_add_image name source virtual)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "CARDS;OPTIONS")
  set(flags -gencode=arch=compute_${virtual},code=compute_${virtual})
  foreach(card IN LISTS arg_CARDS)
    list(APPEND flags -gencode=arch=compute_${virtual},code=sm_${card})
  endforeach()

  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(GLOB headers CONFIGURE_DEPENDS kernels/*.h kernels/*.cuh)
  add_custom_command(OUTPUT ${stem}.fatbin ${stem}.log
    COMMAND ${FLASH_LAUNCHER} ${FLASH_NVCC} -std=c++20 --no-compress -Xptxas=-v ${flags}
      ${arg_OPTIONS} -I${CMAKE_CURRENT_SOURCE_DIR}/.. -I${CMAKE_CURRENT_SOURCE_DIR}/../include
      -c ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${source} -o ${stem}.o 2> ${stem}.log
      || ${CMAKE_COMMAND} -DLOG=${stem}.log -P ${CMAKE_CURRENT_SOURCE_DIR}/FailWithLog.cmake
    COMMAND ${CMAKE_OBJCOPY} -O binary --only-section=.nv_fatbin ${stem}.o ${stem}.fatbin
    DEPENDS kernels/${source} ${headers} ../common/EmptyRows.h ../common/Problem.h
      ../common/TableFault.h ../include/flashrt/dropout.h ../include/flashrt/flashrt.h
      ../include/flashrt/thresholds.h ../common/Quantize.h ../common/Tokens.h
      ../include/flashrt/functions.h ../include/flashrt/tokens.h
    COMMENT "Building CUDA kernels ${name}"
    VERBATIM)

  configure_file(Image.c.in ${stem}.c @ONLY)
  set_source_files_properties(${stem}.c PROPERTIES OBJECT_DEPENDS ${stem}.fatbin)
  target_sources(flashrt_cuda_images PRIVATE ${stem}.c)
endfunction()

set(turing_cards ${FLASH_CUDA_ARCHITECTURES})
list(FILTER turing_cards INCLUDE REGEX "^75$")
set(later_cards ${FLASH_CUDA_ARCHITECTURES})
list(FILTER later_cards EXCLUDE REGEX "^75$")
if(90 IN_LIST FLASH_CUDA_ARCHITECTURES)
  set(hopper_cards 90a)
endif()
if(FLASH_CUDA_SWEEP)
  set(sweep -DFLASHRT_SWEEP)
  target_compile_options(flashrt PRIVATE ${sweep})
endif()

add_library(flashrt_cuda_images OBJECT)
# In some modes ccache overlooks .incbin, and would embed an earlier image.
set_target_properties(flashrt_cuda_images PROPERTIES C_COMPILER_LAUNCHER "")
flashrt_add_image(tables Tables.cu 75 CARDS ${FLASH_CUDA_ARCHITECTURES})
flashrt_add_image(auxiliary Auxiliary.cu 75 CARDS ${FLASH_CUDA_ARCHITECTURES})
flashrt_add_image(plain Plain.cu 75 CARDS ${FLASH_CUDA_ARCHITECTURES})
flashrt_add_image(plain_backward PlainBackward.cu 75 CARDS ${FLASH_CUDA_ARCHITECTURES})
flashrt_add_image(turing_f16 TensorCore.cu 75 CARDS ${turing_cards}
  OPTIONS -DFLASHRT_ELEMENT=f16 -DFLASHRT_TILINGS=FLASHRT_TURING_TILINGS)
flashrt_add_image(turing_quantized_f16 Quantized.cu 75 CARDS ${turing_cards}
  OPTIONS -DFLASHRT_ELEMENT=f16 -DFLASHRT_TILINGS=FLASHRT_TURING_QUANTIZED_TILINGS)
flashrt_add_image(turing_latent_f16 Latent.cu 75 CARDS ${turing_cards}
  OPTIONS -DFLASHRT_ELEMENT=f16 -DFLASHRT_TILINGS=FLASHRT_TURING_LATENT_TILINGS)
foreach(element f16 bf16)
  flashrt_add_image(ampere_${element} TensorCore.cu 80 CARDS ${later_cards}
    OPTIONS -DFLASHRT_ELEMENT=${element} -DFLASHRT_TILINGS=FLASHRT_AMPERE_TILINGS)
  flashrt_add_image(quantized_${element} Quantized.cu 80 CARDS ${later_cards}
    OPTIONS -DFLASHRT_ELEMENT=${element} -DFLASHRT_TILINGS=FLASHRT_QUANTIZED_TILINGS)
  flashrt_add_image(latent_${element} Latent.cu 80 CARDS ${later_cards}
    OPTIONS -DFLASHRT_ELEMENT=${element} -DFLASHRT_TILINGS=FLASHRT_LATENT_TILINGS)
  flashrt_add_image(ampere_backward_${element} TensorCoreBackward.cu 80 CARDS ${later_cards}
    OPTIONS -DFLASHRT_ELEMENT=${element})
  flashrt_add_image(hopper_${element} Hopper.cu 90a CARDS ${hopper_cards}
    OPTIONS -DFLASHRT_ELEMENT=${element} ${sweep})
endforeach()

target_sources(flashrt PRIVATE
  BackwardPlan.cpp CaptureSums.cpp Card.cpp Choice.cpp CudaBackend.cpp Driver.cpp Images.cpp
  KeyNormPass.cpp Plan.cpp Schedule.cpp Splice.cpp SplitPlan.cpp Staging.cpp Tables.cpp
  TensorMaps.cpp TileMapPass.cpp TokenMoves.cpp)
target_include_directories(flashrt SYSTEM PRIVATE ${FLASH_CUDA_INCLUDE})
target_link_libraries(flashrt PRIVATE flashrt_cuda_images ${CMAKE_DL_LIBS})
