flash_add_tool(flash-opt flash-opt.cpp LINK FlashPasses FlashSupport)
