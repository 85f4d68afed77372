# Finds the headers of ducc's FFT. Debian 12 has no package of them, so pip fetches their sources into the build folder.
# The files that are compiled are under the BSD 3-clause licence; others in that archive are not.

set(ducc_release ducc0-0.42.0)
set(ducc_sha256 4e11c59b53a43355b053aebb2a62ee16eebeed026575f7d216cf09d437ce52ef)
set(ducc_folder ${PROJECT_BINARY_DIR}/external)
set(TREADLE_DUCC_DIR ${ducc_folder}/${ducc_release}/src CACHE PATH "The folder src of ${ducc_release}")

if(NOT EXISTS ${TREADLE_DUCC_DIR}/ducc0/fft/fft1d_impl.h)
  string(REPLACE "-" "==" ducc_requirement ${ducc_release})
  treadle_fetch_from_pypi(${ducc_release}.tar.gz ${ducc_sha256} ${ducc_folder} "set TREADLE_DUCC_DIR to its folder src"
    --no-binary ducc0 ${ducc_requirement})
endif()

# Its licence asks for this notice beside the binaries.
file(READ ${TREADLE_DUCC_DIR}/ducc0/fft/fft1d_impl.h ducc_header)
string(FIND "${ducc_header}" "#ifndef" ducc_notice_end)
string(SUBSTRING "${ducc_header}" 0 ${ducc_notice_end} ducc_notice)
set(TREADLE_DUCC_NOTICE ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ducc-licence.txt)
file(WRITE ${TREADLE_DUCC_NOTICE} "${ducc_notice}")
