"""What ExecuTorch's LLM runner needs in order to say the same as ``chat``."""
