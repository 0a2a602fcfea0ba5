# Finds MLIR, and defines how our libraries and tools are built against it.
find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Flash needs MLIR 22, but ${MLIR_DIR} holds ${LLVM_PACKAGE_VERSION}")
endif()

add_library(FlashHeaders INTERFACE)
target_include_directories(FlashHeaders SYSTEM INTERFACE
  "$<BUILD_INTERFACE:${MLIR_INCLUDE_DIRS};${LLVM_INCLUDE_DIRS};${PROJECT_BINARY_DIR}/include>")
target_include_directories(FlashHeaders INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>)

# A target with the property FLASH_STATIC_MLIR takes what it needs from MLIR's archives instead of the
# shared libraries. MLIR's own targets for those would still bring in the shared LLVM.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
list(JOIN archives , archives)
add_library(FlashStaticMLIR INTERFACE IMPORTED GLOBAL)
target_link_libraries(FlashStaticMLIR INTERFACE $<LINK_GROUP:RESCAN,${archives}> z zstd)
set(is_static $<BOOL:$<TARGET_PROPERTY:FLASH_STATIC_MLIR>>)
target_link_libraries(FlashHeaders INTERFACE
  $<BUILD_INTERFACE:$<IF:${is_static},FlashStaticMLIR,MLIR>>
  $<BUILD_INTERFACE:$<$<NOT:${is_static}>:LLVM>> $<INSTALL_INTERFACE:MLIR> $<INSTALL_INTERFACE:LLVM>)
target_compile_features(FlashHeaders INTERFACE cxx_std_20)
flash_export(FlashHeaders Headers Development)
add_custom_target(FlashGenerated)

# Users get the dialect, the C API, and what makes passes and pipelines. The rest is internal. The
# runner installs its own.
install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/include/ TYPE INCLUDE COMPONENT Development
        FILES_MATCHING
        REGEX "/flash(-c|/Dialect)/[^/]*[.](h|h[.]inc|td)$"
        REGEX "/(InitAll[.]h|Pipelines/Pipeline[.]h|Passes[.](h|h[.]inc|td))$"
        REGEX "/Dialect/(Emitter|Functions|ProblemKind|RunTimeChecks)[.]h$" EXCLUDE
        REGEX "/include/flash/(CMakeFiles|Analysis|CodeGen|Support|Runner|Host)$" EXCLUDE)

# flash_tablegen(FILE.td OUTPUT "OPTIONS" [OUTPUT "OPTIONS"]...)
function(flash_tablegen source)
  set(includes ${MLIR_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM includes PREPEND -I)
  cmake_path(REPLACE_EXTENSION source .inc OUTPUT_VARIABLE name)
  string(MAKE_C_IDENTIFIER ${name} name)
  while(ARGN)
    list(POP_FRONT ARGN output options)
    separate_arguments(options)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${output})
    cmake_path(GET output PARENT_PATH folder)
    file(MAKE_DIRECTORY ${folder})
    add_custom_command(OUTPUT ${output} DEPFILE ${output}.d DEPENDS ${source}
      COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${options} ${includes} --write-if-changed
              ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output} -d ${output}.d)
    list(APPEND outputs ${output})
  endwhile()
  add_custom_target(${name} DEPENDS ${outputs})
  add_dependencies(FlashGenerated ${name})
endfunction()

# The time of a compilation is spent inside libMLIR; optimising our glue harder only slows the build.
set(FLASH_MLIR_OPTIONS $<$<CONFIG:Release,RelWithDebInfo>:-O1> $<$<BOOL:${FLASH_ASSERTIONS}>:-UNDEBUG>
    CACHE INTERNAL "")

# Parsing MLIR's headers is most of a file's cost, so clang does it once. g++ gains too little.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
  add_library(FlashPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
  target_link_libraries(FlashPrecompiled PRIVATE FlashHeaders)
  target_precompile_headers(FlashPrecompiled PRIVATE ${CMAKE_CURRENT_LIST_DIR}/Precompiled.h)
  target_compile_options(FlashPrecompiled PRIVATE ${FLASH_MLIR_OPTIONS}
                         "SHELL:-Xclang -fno-pch-timestamp")
  # The result names its own build folder, so no other checkout may get it from the cache.
  set_target_properties(FlashPrecompiled PROPERTIES CXX_COMPILER_LAUNCHER "")
endif()

function(flash_use_mlir target)
  target_link_libraries(${target} PRIVATE FlashHeaders)
  add_dependencies(${target} FlashGenerated)
  target_compile_options(${target} PRIVATE ${FLASH_MLIR_OPTIONS})
  if(TARGET FlashPrecompiled)
    target_precompile_headers(${target} REUSE_FROM FlashPrecompiled)
  endif()
endfunction()

# flash_add_library(FlashNAME [INTERNAL] SOURCE... [LINK LIBRARY...]), which users know as
# Flash::NAME. An internal one serves only our tools, and is not installed.
function(flash_add_library name)
  cmake_parse_arguments(arg INTERNAL "" LINK ${ARGN})
  add_library(${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC ${arg_LINK} FlashHeaders)
  flash_use_mlir(${name})
  if(NOT arg_INTERNAL)
    string(REGEX REPLACE ^Flash "" public_name ${name})
    flash_export(${name} ${public_name} Development)
  endif()
endfunction()

# flash_add_tool(NAME SOURCE... [NO_INSTALL] [LINK LIBRARY...])
function(flash_add_tool name)
  cmake_parse_arguments(arg NO_INSTALL "" LINK ${ARGN})
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${arg_LINK})
  # The precompiled header is made with -fPIC, and clang refuses it under -fPIE.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
  flash_use_mlir(${name})
  if(NOT arg_NO_INSTALL)
    install(TARGETS ${name})
  endif()
endfunction()

find_program(FLASH_LLD ld.lld-22)
if(FLASH_LLD AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_link_options($<$<LINK_LANGUAGE:CXX>:--ld-path=${FLASH_LLD}>)
endif()
