flash_add_tool(flash-test-simplifications Simplifications.cpp NO_INSTALL LINK FlashAnalysis)
