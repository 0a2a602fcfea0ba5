flash_tablegen(Dialect/FlashDialect.td
  Dialect/FlashDialect.h.inc "-gen-dialect-decls"
  Dialect/FlashDialect.cpp.inc "-gen-dialect-defs"
  Dialect/FlashEnums.h.inc "-gen-enum-decls"
  Dialect/FlashEnums.cpp.inc "-gen-enum-defs"
  Dialect/FlashAttributes.h.inc "-gen-attrdef-decls"
  Dialect/FlashAttributes.cpp.inc "-gen-attrdef-defs")
flash_tablegen(Dialect/AttentionInterface.td
  Dialect/AttentionInterface.h.inc "-gen-op-interface-decls"
  Dialect/AttentionInterface.cpp.inc "-gen-op-interface-defs")
flash_tablegen(Dialect/AttentionOps.td
  Dialect/AttentionOps.h.inc "-gen-op-decls"
  Dialect/AttentionOps.cpp.inc "-gen-op-defs")
flash_tablegen(Dialect/DataOps.td
  Dialect/DataOps.h.inc "-gen-op-decls"
  Dialect/DataOps.cpp.inc "-gen-op-defs")
flash_tablegen(Transforms/Passes.td Transforms/Passes.h.inc "-gen-pass-decls -name FlashTransforms")
flash_tablegen(Conversion/Passes.td Conversion/Passes.h.inc "-gen-pass-decls -name FlashConversion")
flash_tablegen(Recognition/Passes.td Recognition/Passes.h.inc "-gen-pass-decls -name FlashRecognition")
flash_tablegen(Pipelines/Passes.td Pipelines/Passes.h.inc "-gen-pass-decls -name FlashPipelines")
