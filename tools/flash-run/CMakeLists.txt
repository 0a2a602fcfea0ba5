flash_add_tool(flash-run flash-run.cpp Files.cpp LINK FlashGraphFile FlashRunner)
