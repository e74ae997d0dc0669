"""Where scenes come from: suites, generated roads, logs, files and stores."""
