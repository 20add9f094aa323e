find_package(gflags REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

doppio_library(cli
  SOURCES
    command_line.cpp
    convert.cpp
    data_tools.cpp
    detect.cpp
    detect_output.cpp
    eval.cpp
    features.cpp
    flags.cpp
    forward.cpp
    inspect.cpp
    new_detector.cpp
    photos.cpp
    train.cpp
    upgrade_tools.cpp
  HIDES
    doppio_convert
    doppio_data
    doppio_detect
    doppio_labels
    doppio_net
    doppio_solver
    doppio_team
    gflags
    nlohmann_json::nlohmann_json
    ZLIB::ZLIB)
set_source_files_properties(command_line.cpp
  PROPERTIES COMPILE_DEFINITIONS DOPPIO_VERSION="${PROJECT_VERSION}")

add_executable(doppio main.cpp)
target_link_libraries(doppio PRIVATE doppio_cli)
