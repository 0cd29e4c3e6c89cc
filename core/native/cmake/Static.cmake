# Static libraries that keep their inner names to themselves, as shared ones do.
include_guard(GLOBAL)

# Links the object libraries after `edits` into one object, in which only the symbols that match
# `exported` stay global. `edits` are further options for objcopy.
function(hotshoe_add_sealed_library target exported edits)
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
  set(sealed "${CMAKE_CURRENT_BINARY_DIR}/${target}${CMAKE_C_OUTPUT_EXTENSION}")
  add_custom_command(OUTPUT "${sealed}"
    COMMAND "${CMAKE_LINKER}" -r ${objects} -o "${sealed}.whole"
    # On Windows that section lists what a DLL would export.
    COMMAND "${CMAKE_OBJCOPY}" --remove-section=.drectve ${edits} "${sealed}.whole" "${sealed}.edited"
    COMMAND "${CMAKE_OBJCOPY}" --wildcard "--keep-global-symbol=${exported}"
            "${sealed}.edited" "${sealed}"
    DEPENDS ${ARGN} ${objects}
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library(${target} STATIC "${sealed}")
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C)
endfunction()

# From the object library that a plugin's shared library is made of, makes hotshoe_NAME_static.
# Its one symbol is the entry function, renamed to hotshoe_NAME_entry.
function(hotshoe_add_static_plugin name objects)
  set(entry hotshoe_${name}_entry)
  hotshoe_add_sealed_library(hotshoe_${name}_static ${entry}
    "--redefine-sym=hotshoe_plugin_entry=${entry}" ${objects})
  set_target_properties(hotshoe_${name}_static PROPERTIES EXCLUDE_FROM_ALL ON)
  target_link_libraries(hotshoe_${name}_static INTERFACE
    "$<TARGET_PROPERTY:${objects},INTERFACE_LINK_LIBRARIES>")
endfunction()
