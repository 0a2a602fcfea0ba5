flash_add_tool(flash-run flash-run.cpp LINK FlashDriver)
