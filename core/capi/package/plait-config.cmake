# Gives the targets plait::plait (shared) and plait::static.
# CMake may have come here through a link, such as /lib.
get_filename_component(_plait_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_plait_prefix "${_plait_prefix}/../../@UP@" ABSOLUTE)

if(NOT TARGET plait::plait)
  add_library(plait::plait SHARED IMPORTED)
  set_target_properties(plait::plait PROPERTIES
    IMPORTED_LOCATION "${_plait_prefix}/@LIB@/libplait.so.0"
    IMPORTED_SONAME libplait.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_plait_prefix}/include")

  add_library(plait::static STATIC IMPORTED)
  set_target_properties(plait::static PROPERTIES
    IMPORTED_LOCATION "${_plait_prefix}/@LIB@/libplait.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_plait_prefix}/include"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m;rt")
endif()

unset(_plait_prefix)
