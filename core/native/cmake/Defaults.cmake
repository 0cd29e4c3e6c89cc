# How the core and every plugin in this repository compile their C.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes)

# Only CI asks for this: a newer compiler's new warning should not break a user's install.
if("$ENV{HOTSHOE_WERROR}")
  add_compile_options(-Werror)
endif()
