# Runs on the installed tree before it is packed, and does what only Debian asks for.
set(share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)

execute_process(COMMAND gzip -9n ${share}/man/man1/seedbed.1 COMMAND_ERROR_IS_FATAL ANY)
file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
configure_file(${CMAKE_CURRENT_LIST_DIR}/../../LICENSE ${share}/doc/seedbed/copyright
    COPYONLY NO_SOURCE_PERMISSIONS)
configure_file(${CMAKE_CURRENT_LIST_DIR}/lintian-overrides ${share}/lintian/overrides/seedbed
    COPYONLY NO_SOURCE_PERMISSIONS)

# Folders are made with the builder's umask, and dpkg would install them so.
execute_process(COMMAND chmod -R u=rwX,go=rX ${CPACK_TEMPORARY_DIRECTORY} COMMAND_ERROR_IS_FATAL ANY)
