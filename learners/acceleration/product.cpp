// Matrix products of the sizes in an update, with AVX-512. `products.py` says when they are used.
//
// A general library spends much of so small a product on choosing a kernel and on set-up. Here
// nothing is chosen: B is copied into narrow panels, and A is read where it lies. Every element is
// summed in one order, whatever the number of threads.

#include <immintrin.h>
#include <omp.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace {

using Vector = __m512;
constexpr int LANES = 16, TILE_ROWS = 8;
constexpr int PANEL = 2 * LANES;  // a tile of sums then stays in registers
constexpr int64_t WORK_PER_THREAD = 1 << 17;  // multiplications

// Its elements are 32 bits wide: a float, or two bf16 values that are neighbours in a row.
struct Matrix {
  const float* data;
  int64_t rows, columns, row_stride, column_stride;

  const float* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix slice(int64_t first, int64_t end) const {
    return {at(first, 0), std::min(end, rows) - first, columns, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
};

// Memory that one thread reuses for every product.
class Scratch {
  std::vector<float> floats;

 public:
  float* aligned(size_t count) {
    if (floats.size() < count + 16) floats.resize(count + 16);
    return floats.data() + -reinterpret_cast<uintptr_t>(floats.data()) / sizeof(float) % 16;
  }
};

// These two touch no memory beyond the first `count` floats.
__mmask16 first_lanes(int64_t count) { return (1u << std::clamp<int64_t>(count, 0, 16)) - 1; }
Vector load(const float* from, int64_t count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
void store(float* to, Vector x, int64_t count) { _mm512_mask_storeu_ps(to, first_lanes(count), x); }
Vector broadcast(const float* from) { return _mm512_set1_ps(*from); }

// The panel gets the matrix transposed, with zeros after its last row.
void fill_panel(Matrix x, float* panel) {
  if (x.row_stride == 1 || x.rows == 1) {
    for (int64_t k = 0; k < x.columns; k++)
      for (int n = 0; n < PANEL; n += LANES)
        store(panel + k * PANEL + n, load(x.at(0, k) + n, x.rows - n), LANES);
    return;
  }
  if (x.rows < PANEL) std::memset(panel, 0, x.columns * PANEL * sizeof(float));
  const int64_t rows = x.column_stride == 1 ? x.rows / 4 * 4 : 0, columns = x.columns / 4 * 4;
  for (int64_t n = 0; n < rows; n += 4)
    for (int64_t k = 0; k < columns; k += 4) {
      __m128 block[4];
      for (int i = 0; i < 4; i++) block[i] = _mm_loadu_ps(x.data + (n + i) * x.row_stride + k);
      _MM_TRANSPOSE4_PS(block[0], block[1], block[2], block[3]);
      for (int i = 0; i < 4; i++) _mm_store_ps(panel + (k + i) * PANEL + n, block[i]);
    }
  for (int64_t n = 0; n < x.rows; n++)
    for (int64_t k = n < rows ? columns : 0; k < x.columns; k++) panel[k * PANEL + n] = *x.at(n, k);
}

struct Floats {
  static Matrix convert(Matrix x, Scratch&) { return x; }
  static Vector multiply_add(Vector a, Vector b, Vector sum) { return a * b + sum; }
};

#ifdef __AVX512BF16__
struct Bf16Pairs {
  // One of the matrix's strides must be 1. The result lies in memory the same way round.
  static Matrix convert(Matrix x, Scratch& scratch) {
    const int64_t pairs = (x.columns + 1) / 2;
    const auto padded = [](int64_t count) { return (count + LANES - 1) / LANES * LANES; };
    if (x.column_stride == 1) {
      float* to = scratch.aligned(x.rows * padded(pairs));
      for (int64_t row = 0; row < x.rows; row++)
        for (int64_t k = 0; k < x.columns; k += 2 * LANES) {
          const float* from = x.at(row, k);
          const Vector low = load(from, x.columns - k);
          const Vector high = load(from + LANES, x.columns - k - LANES);
          _mm512_store_ps(to + row * padded(pairs) + k / 2, (Vector)_mm512_cvtne2ps_pbh(high, low));
        }
      return {to, x.rows, pairs, padded(pairs), 1};
    }
    alignas(64) int16_t interleaved[2 * LANES];
    for (int i = 0; i < 2 * LANES; i++) interleaved[i] = i / 2 + i % 2 * LANES;
    const __m512i order = _mm512_load_si512(interleaved);
    const int64_t stride = padded(x.rows) | LANES;  // a power of two would fill few cache sets
    float* to = scratch.aligned(stride * pairs);
    for (int64_t k = 0; k < x.columns; k += 2)
      for (int64_t row = 0; row < x.rows; row += LANES) {
        const Vector even = load(x.at(row, k), x.rows - row);
        const Vector odd = load(x.at(row, k + 1), k + 1 < x.columns ? x.rows - row : 0);
        const __m512i both = (__m512i)_mm512_cvtne2ps_pbh(odd, even);
        _mm512_store_si512(to + k / 2 * stride + row, _mm512_permutexvar_epi16(order, both));
      }
    return {to, x.rows, pairs, 1, stride};
  }
  static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
  }
};
#else
using Bf16Pairs = Floats;
#endif

template <class Kind, int VECTORS>
void multiply_panel(Matrix a, const float* panel, float* out, int64_t width, int64_t out_stride) {
  for (int64_t first = 0; first < a.rows; first += TILE_ROWS) {
    const float* rows[TILE_ROWS];  // past the end, the last row is computed again
    for (int m = 0; m < TILE_ROWS; m++) rows[m] = a.at(std::min(first + m, a.rows - 1), 0);
    Vector sums[TILE_ROWS][VECTORS] = {};
    for (int64_t k = 0; k < a.columns; k++) {
      const Vector* b = reinterpret_cast<const Vector*>(panel + k * PANEL);
#pragma GCC unroll 8
      for (int m = 0; m < TILE_ROWS; m++) {
        const Vector x = broadcast(rows[m] + k * a.column_stride);
        for (int v = 0; v < VECTORS; v++) sums[m][v] = Kind::multiply_add(x, b[v], sums[m][v]);
      }
    }
#pragma GCC unroll 8
    for (int m = 0; m < TILE_ROWS; m++) {
      float* row = out + std::min(first + m, a.rows - 1) * out_stride;
      for (int v = 0; v < VECTORS; v++) store(row + v * LANES, sums[m][v], width - v * LANES);
    }
  }
}

// `b` is given transposed, so that both operands are summed along their rows.
template <class Kind>
void multiply(Matrix a, Matrix b, float* out) {
  thread_local Scratch for_a, for_b, for_panel;
  a = Kind::convert(a, for_a);
  float* panel = for_panel.aligned(a.columns * PANEL);
  for (int64_t n = 0; n < b.rows; n += PANEL) {
    const Matrix part = Kind::convert(b.slice(n, n + PANEL), for_b);
    fill_panel(part, panel);
    const auto run = part.rows > LANES ? multiply_panel<Kind, 2> : multiply_panel<Kind, 1>;
    run(a, panel, out + n, part.rows, b.rows);
  }
}

// A tensor of the shape [members, rows, columns], or [rows, columns].
struct Stack {
  int64_t dim, *sizes, *strides;
  float* data;

  explicit Stack(AtenTensorHandle tensor) {
    aoti_torch_get_dim(tensor, &dim);
    aoti_torch_get_sizes(tensor, &sizes);
    aoti_torch_get_strides(tensor, &strides);
    aoti_torch_get_data_ptr(tensor, reinterpret_cast<void**>(&data));
  }
  int64_t members() const { return dim == 3 ? sizes[0] : 1; }
  Matrix operator[](int64_t member) const {
    const float* first = data + member * strides[0];
    return {first, sizes[dim - 2], sizes[dim - 1], strides[dim - 2], strides[dim - 1]};
  }
  bool is_dense() const { return strides[dim - 2] == 1 || strides[dim - 1] == 1; }
};

}  // namespace

extern "C" AOTITorchError aoti_torch_cpu_small_product(
    AtenTensorHandle left, AtenTensorHandle right, int32_t bf16, AtenTensorHandle* result) {
  const Stack a(left), b(right);
  const int64_t members = a.members(), rows = a[0].rows, columns = b[0].columns;
  const int64_t sizes[] = {members, rows, columns}, strides[] = {rows * columns, columns, 1};
  if (const auto error = aoti_torch_empty_strided(
          a.dim, sizes + 3 - a.dim, strides + 3 - a.dim, aoti_torch_dtype_float32(),
          aoti_torch_device_type_cpu(), 0, result))
    return error;
  float* out = Stack(*result).data;
  const auto run = bf16 && a.is_dense() && b.is_dense() ? multiply<Bf16Pairs> : multiply<Floats>;

  // Threads share out the rows of all members, as the loops before and after this product do.
  const auto run_share = [&](int64_t index, int64_t count) {
    const int64_t first = members * rows * index / count, end = members * rows * (index + 1) / count;
    for (int64_t row = first; row < end; row += rows - row % rows) {
      const int64_t member = row / rows;
      const Matrix part = a[member].slice(row % rows, end - member * rows);
      run(part, b[member].transposed(), out + row * columns);
    }
  };
  const int64_t useful = members * rows * columns * a[0].columns / WORK_PER_THREAD;
  if (useful > 1 && omp_get_max_threads() > 1) {
#pragma omp parallel
    run_share(omp_get_thread_num(), omp_get_num_threads());
  } else {
    run_share(0, 1);
  }
  return AOTI_TORCH_SUCCESS;
}
