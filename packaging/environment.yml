# All that a build needs, for users without root.
name: convoy
channels:
  - conda-forge
dependencies:
  - c-compiler
  - cxx-compiler # for nvcc
  - cmake
  - make
  - ninja
  - libjpeg-turbo
  - libpng
  - libwebp-base
  - libtiff
  - giflib
  - libutf8proc
  - zlib
  - libzip
  - libprotobuf-c
  - zeromq
  - msgpack-c
  - libmatio
  - gst-plugins-base
  - onednn=*=omp*
  - openmpi
