# Sets tilec_COMMAND to the `tilec` of this installation, unless the project has set it, as to `python3;-m;tilec`.
if(NOT tilec_COMMAND)
  # This folder is in the environment's share/cmake, in its site-packages, or in that of `pip install --target`.
  find_program(tilec_COMMAND tilec NO_CACHE HINTS
    "${CMAKE_CURRENT_LIST_DIR}/../../../bin"
    "${CMAKE_CURRENT_LIST_DIR}/../../../../../bin"
    "${CMAKE_CURRENT_LIST_DIR}/../../bin")
endif()
