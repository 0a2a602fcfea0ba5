flash_add_library(FlashAnalysis
  Conditions.cpp
  ElementAnalysis.cpp
  Expr.cpp
  ExprBuilder.cpp
  Extents.cpp
  FloatArithmetic.cpp
  Frame.cpp
  MaterializeView.cpp
  Materializer.cpp
  Polynomials.cpp
  ScalarOps.cpp
  StoredTensor.cpp
  TokenAnalysis.cpp
  Views.cpp
  LINK FlashDialect)
