// Emulates cuBLASLt's matmul, by its manual. Matrices are column-major, and a call must be on a stream that is being captured.

#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "block.h"

extern "C" Captured* captured();

namespace {

enum Status { SUCCESS, INVALID_VALUE = 7 };
constexpr int BF16 = 14, FAST_TF32 = 77, TRANSA = 3, TRANSB = 4, EPILOGUE = 7, BIAS_POINTER = 8, BIAS = 4;

struct Matmul {
    int compute;
    uint64_t attributes[16];
};

struct Layout {
    int type;
    uint64_t rows, columns;
    int64_t leading;

    float get(const void* start, uint64_t row, uint64_t column) const {
        const uint64_t index = column * leading + row;
        return type == BF16 ? std::bit_cast<float>(uint32_t(((const uint16_t*)start)[index]) << 16) : ((const float*)start)[index];
    }

    void set(void* start, uint64_t row, uint64_t column, float x) const {
        const uint32_t bits = std::bit_cast<uint32_t>(x);
        if (type == BF16) ((uint16_t*)start)[column * leading + row] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        if (type != BF16) ((float*)start)[column * leading + row] = x;
    }
};

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return 130001; }
int cublasLtCreate(void** handle) { return *handle = handle, SUCCESS; }
int cublasLtMatmulDescCreate(Matmul** matmul, int compute) { return *matmul = new Matmul{compute}, SUCCESS; }
int cublasLtMatmulDescDestroy(Matmul* matmul) { return delete matmul, SUCCESS; }
int cublasLtMatrixLayoutDestroy(Layout* layout) { return delete layout, SUCCESS; }
int cublasLtMatmulPreferenceCreate() { return SUCCESS; }
int cublasLtMatmulPreferenceSetAttribute() { return SUCCESS; }
int cublasLtMatmulPreferenceDestroy() { return SUCCESS; }
int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* count) { return *count = 1, SUCCESS; }

int cublasLtMatrixLayoutCreate(Layout** layout, int type, uint64_t rows, uint64_t columns, int64_t leading) {
    return *layout = new Layout{type, rows, columns, leading}, SUCCESS;
}

int cublasLtMatmulDescSetAttribute(Matmul* matmul, int attribute, const void* value, size_t bytes) {
    if (bytes != (attribute == BIAS_POINTER ? 8 : 4)) return INVALID_VALUE;
    return std::memcpy(&matmul->attributes[attribute], value, bytes), SUCCESS;
}

int cublasLtMatmul(void*, const Matmul* matmul, const float* alpha, const void* a, const Layout* of_a, const void* b, const Layout* of_b, const float* beta,
                   const void* c, const Layout*, void* d, const Layout* of_d) {
    const bool turns_a = matmul->attributes[TRANSA], turns_b = matmul->attributes[TRANSB];
    const uint64_t depth = turns_a ? of_a->rows : of_a->columns;
    const bool fits = (turns_a ? of_a->columns : of_a->rows) == of_d->rows && (turns_b ? of_b->rows : of_b->columns) == of_d->columns &&
                      (turns_b ? of_b->columns : of_b->rows) == depth && of_a->type == of_b->type;
    if (!fits || (size_t(a) | size_t(b) | size_t(c) | size_t(d)) % 16 != 0) return INVALID_VALUE;
    const void* bias = matmul->attributes[EPILOGUE] == BIAS ? (const void*)matmul->attributes[BIAS_POINTER] : nullptr;
    const uint32_t kept = matmul->compute == FAST_TF32 ? 0xffffe000 : 0xffffffff;
    captured()->push_back([=, alpha = *alpha, beta = *beta, of_a = *of_a, of_b = *of_b, of_d = *of_d] {
        auto cut = [&](float x) { return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & kept); };
        for (uint64_t column = 0; column < of_d.columns; column++) {
            for (uint64_t row = 0; row < of_d.rows; row++) {
                float sum = 0;
                for (uint64_t k = 0; k < depth; k++) {
                    sum += cut(turns_a ? of_a.get(a, k, row) : of_a.get(a, row, k)) * cut(turns_b ? of_b.get(b, column, k) : of_b.get(b, k, column));
                }
                // The bias has the type of the result.
                of_d.set(d, row, column, alpha * sum + (beta == 0 ? 0 : beta * of_d.get(c, row, column)) + (bias ? of_d.get(bias, row, 0) : 0));
            }
        }
    });
    return SUCCESS;
}
}
