flash_add_library(FlashRecognition
  AddedTerm.cpp
  Alibi.cpp
  Factors.cpp
  GroupKv.cpp
  ImportTorchAttention.cpp
  Masking.cpp
  Match.cpp
  Recognize.cpp
  Report.cpp
  Rewrite.cpp
  Roles.cpp
  Scores.cpp
  Softmaxes.cpp
  StoredMasks.cpp
  Visibility.cpp
  Weights.cpp
  LINK FlashAnalysis FlashSupport FlashTransforms)
