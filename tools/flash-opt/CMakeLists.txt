flash_add_tool(flash-opt flash-opt.cpp LINK FlashPipelines FlashSupport)
