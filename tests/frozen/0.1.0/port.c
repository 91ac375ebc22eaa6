/* board.toml names this file. The tests only read the board file, and build nothing of it. */
