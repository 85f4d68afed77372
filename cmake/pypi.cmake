# Has pip fetch the file `archive` of PyPI, and unpacks it into `folder`. The arguments after `remedy` are pip's.
function(treadle_fetch_from_pypi archive sha256 folder remedy)
  find_program(python python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin NO_CACHE)
  message(STATUS "Fetching ${archive}")
  # The variables are those with which pip hides itself from a package that it builds.
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE
    ${python} -m pip download --quiet --no-deps --dest ${folder} ${ARGN})
  if(NOT EXISTS ${folder}/${archive})
    message(FATAL_ERROR "Treadle needs PyPI's ${archive}, and pip could not fetch it. "
      "Install python3-pip, or unpack it and ${remedy}.")
  endif()
  file(SHA256 ${folder}/${archive} found)
  if(NOT found STREQUAL sha256)
    message(FATAL_ERROR "${folder}/${archive} has the SHA-256 ${found}, and not ${sha256}")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${folder}/${archive} DESTINATION ${folder})
endfunction()
