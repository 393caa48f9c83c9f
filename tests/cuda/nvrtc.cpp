// Emulates NVRTC. It compiles a kernel for the CPU, and its "machine code" is the path of the result.

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>

namespace {

struct Program {
    std::string source, code, log;
};

int size_of(const std::string& text, size_t* size) { return *size = text.size() + 1, 0; }
int copy(const std::string& text, char* to) { return std::strcpy(to, text.c_str()), 0; }

}  // namespace

extern "C" {

// No real one has this minor version, so what is cached under it is never taken for a GPU's.
int nvrtcVersion(int* major, int* minor) { return *major = MAJOR, *minor = BUILD, 0; }

// CUDA 13 has dropped the V100, which is 70.
int nvrtcGetNumSupportedArchs(int* count) { return *count = 2, 0; }
int nvrtcGetSupportedArchs(int* all) { return all[0] = MAJOR < 13 ? 70 : 75, all[1] = 90, 0; }

int nvrtcCreateProgram(Program** program, const char* source) { return *program = new Program{source}, 0; }
int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }
int nvrtcGetCUBINSize(Program* program, size_t* size) { return size_of(program->code, size); }
int nvrtcGetCUBIN(Program* program, char* to) { return copy(program->code, to); }
int nvrtcGetProgramLogSize(Program* program, size_t* size) { return size_of(program->log, size); }
int nvrtcGetProgramLog(Program* program, char* to) { return copy(program->log, to); }

int nvrtcCompileProgram(Program* program) {
    std::string source = program->source, path = FOLDER "/kernel-XXXXXX";
    const std::string dynamic = "extern __shared__";
    for (size_t at; (at = source.find(dynamic)) != source.npos;) source.replace(at, dynamic.size(), "extern");
    const size_t name = source.rfind(" exp_");
    close(mkstemp(path.data()));
    std::ofstream(path) << source << "extern \"C\" int entry(const unsigned long* values) { return enter("
                        << source.substr(name, source.find('(', name) - name) << ", values); }\n";

    const std::string command = "cd '" FOLDER "' && k=" + path.substr(path.rfind('/') + 1) +
                                " && c++ -std=c++17 -Og -w -fPIC -shared -nostdlib -fvisibility-inlines-hidden -fno-gnu-unique"
                                " -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error -include device.h"
                                " -x c++ $k -x none -o $k.so -L. -lcuda -lm -lc 2>$k.log && rm $k $k.log";
    const bool failed = std::system(command.c_str()) != 0;
    program->code = path + ".so";
    program->log = (std::stringstream() << std::ifstream(path + ".log").rdbuf()).str();
    return failed ? 6 : 0;
}
}
