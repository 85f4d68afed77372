# Finds the headers of ducc's FFT. Debian 12 has no package of them, so pip fetches their sources into the build folder.
# The files that are compiled are under the BSD 3-clause licence; others in that archive are not.

set(ducc_release ducc0-0.42.0)
set(ducc_sha256 4e11c59b53a43355b053aebb2a62ee16eebeed026575f7d216cf09d437ce52ef)
set(ducc_folder ${PROJECT_BINARY_DIR}/external)
set(TREADLE_DUCC_DIR ${ducc_folder}/${ducc_release}/src CACHE PATH "The folder src of ${ducc_release}")

if(NOT EXISTS ${TREADLE_DUCC_DIR}/ducc0/fft/fft1d_impl.h)
  find_program(ducc_python python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin NO_CACHE)
  string(REPLACE "-" "==" ducc_requirement ${ducc_release})
  message(STATUS "Fetching ${ducc_release}")
  # The variables are those with which pip hides itself from a package that it builds.
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE
    ${ducc_python} -m pip download --quiet --no-deps --no-binary ducc0 --dest ${ducc_folder} ${ducc_requirement})
  set(ducc_archive ${ducc_folder}/${ducc_release}.tar.gz)
  if(NOT EXISTS ${ducc_archive})
    message(FATAL_ERROR "Treadle needs the sources of PyPI's ${ducc_release}, and pip could not fetch them. "
      "Install python3-pip, or unpack them and set TREADLE_DUCC_DIR to their folder src.")
  endif()
  file(SHA256 ${ducc_archive} ducc_found)
  if(NOT ducc_found STREQUAL ducc_sha256)
    message(FATAL_ERROR "${ducc_archive} has the SHA-256 ${ducc_found}, and not ${ducc_sha256}")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${ducc_archive} DESTINATION ${ducc_folder})
endif()

# Its licence asks for this notice beside the binaries.
file(READ ${TREADLE_DUCC_DIR}/ducc0/fft/fft1d_impl.h ducc_header)
string(FIND "${ducc_header}" "#ifndef" ducc_notice_end)
string(SUBSTRING "${ducc_header}" 0 ${ducc_notice_end} ducc_notice)
set(TREADLE_DUCC_NOTICE ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ducc-licence.txt)
file(WRITE ${TREADLE_DUCC_NOTICE} "${ducc_notice}")
