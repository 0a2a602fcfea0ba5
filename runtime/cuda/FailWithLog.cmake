# Run with `cmake -P` after a command whose messages went to the file LOG has failed.
file(READ ${LOG} messages)
message(NOTICE "${messages}")
message(FATAL_ERROR "nvcc failed")
