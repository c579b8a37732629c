include("${CMAKE_CURRENT_LIST_DIR}/tilecCommand.cmake")
execute_process(COMMAND ${tilec_COMMAND} --version OUTPUT_VARIABLE printed ERROR_QUIET)
string(REGEX MATCH "[0-9]+(\\.[0-9]+)+" PACKAGE_VERSION "${printed}")

if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
# Later releases keep what earlier ones documented.
if(PACKAGE_VERSION VERSION_GREATER_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
