# Cross-compiles for 64-bit Arm Linux with Debian's g++-aarch64-linux-gnu:
#   cmake -B build-arm --toolchain cmake/aarch64-linux.cmake -D<PACKAGE>_TORCH=OFF \
#         -Dexecutorch_DIR=<the unzipped aarch64 wheel>/executorch/share/cmake
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)  # ExecuTorch's source has C too.
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# How CTest and custom commands run what was built. -L is where Arm's libc lives.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
