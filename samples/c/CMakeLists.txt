# cmake -S . -B build && cmake --build build && build/gemm
cmake_minimum_required(VERSION 3.21)
project(gemm C)

find_package(tilec 0.1 REQUIRED)
tilec_add_library(kernels SOURCE ../kernels.py KERNELS gemm)

add_executable(gemm main.c)
target_link_libraries(gemm PRIVATE kernels)
