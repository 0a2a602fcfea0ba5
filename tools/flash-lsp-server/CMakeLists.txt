flash_add_tool(flash-lsp-server flash-lsp-server.cpp LINK FlashPasses)
