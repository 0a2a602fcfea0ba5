flash_add_tool(flash-test-simplifications Simplifications.cpp NO_INSTALL LINK FlashAnalysis)
flash_add_tool(flash-test-token-axes TokenAxes.cpp NO_INSTALL LINK FlashAnalysis)
