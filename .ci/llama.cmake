# Included after each project() of llama-cpp-python's build. That build forces llama.cpp's `common`
# library on in CMake's cache, though the bindings never load it. A plain variable overrides that.
set(LLAMA_BUILD_COMMON OFF)
