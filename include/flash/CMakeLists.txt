# flash_tablegen(Dialect/FlashAttributes.td
#   Dialect/FlashDialect.h.inc "-gen-dialect-decls"
#   Dialect/FlashDialect.cpp.inc "-gen-dialect-defs"
#   Dialect/FlashEnums.h.inc "-gen-enum-decls"
#   Dialect/FlashEnums.cpp.inc "-gen-enum-defs"
#   Dialect/FlashAttributes.h.inc "-gen-attrdef-decls"
#   Dialect/FlashAttributes.cpp.inc "-gen-attrdef-defs")
# flash_tablegen(Dialect/FlashOps.td
#   Dialect/FlashOps.h.inc "-gen-op-decls"
#   Dialect/FlashOps.cpp.inc "-gen-op-defs")
