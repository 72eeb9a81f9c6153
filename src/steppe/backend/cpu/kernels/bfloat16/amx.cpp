#include "steppe/backend/cpu/kernels/bfloat16/amx.h"

#include "steppe/backend/cpu/runtime/float_mode.h"
#include "steppe/core/error.h"

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int kTileCount = 8;
constexpr int64_t kTileRowBytes = kTileSide * sizeof(Pair);

// The operand of ldtilecfg. A tile without rows may not be used.
struct alignas(64) TileConfig {
  std::uint8_t palette = 1, start_row = 0, reserved[14] = {};
  std::uint16_t row_bytes[16] = {};
  std::uint8_t rows[16] = {};
};
static_assert(sizeof(TileConfig) == 64);

// The instructions are written out, since the target's compiler flags do not allow them. Strides
// count elements of 4 bytes.
struct HardwareTiles {
  HardwareTiles() = default;
  HardwareTiles(const HardwareTiles&) = delete;
  HardwareTiles& operator=(const HardwareTiles&) = delete;
  // Tiles in use would be saved at each context switch, and keep the core from sleeping deeply.
  ~HardwareTiles() { asm volatile("tilerelease"); }

  static void configure(const TileConfig& config) { asm volatile("ldtilecfg %0" : : "m"(config)); }
  template <int kTile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "n"(kTile));
  }
  template <int kTile>
  static void load(const void* source, int64_t stride) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2"
                 :
                 : "r"(source), "r"(stride), "n"(kTile)
                 : "memory");
  }
  template <int kTile>
  static void store(void* target, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)"
                 :
                 : "r"(target), "r"(stride), "n"(kTile)
                 : "memory");
  }
  template <int kSums, int kLeft, int kRight>
  static void multiply() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSums), "n"(kLeft), "n"(kRight));
  }
};

// The same instructions for tiles with whole rows. It fails where the hardware would fault.
class ModelTiles {
 public:
  void configure(const TileConfig& config) {
    for (int tile = 0; tile < kTileCount; ++tile) {
      rows_[tile] = config.rows[tile];
      require(rows_[tile] <= kTileSide &&
              config.row_bytes[tile] == (rows_[tile] > 0 ? kTileRowBytes : 0));
    }
    std::memset(values_, 0, sizeof(values_));
  }
  template <int kTile>
  void zero() {
    std::memset(values_[kTile], 0, rows_of(kTile) * kTileRowBytes);
  }
  template <int kTile>
  void load(const void* source, int64_t stride) {
    for (int i = 0; i < rows_of(kTile); ++i) {
      std::memcpy(values_[kTile][i], static_cast<const Pair*>(source) + i * stride, kTileRowBytes);
    }
  }
  template <int kTile>
  void store(void* target, int64_t stride) const {
    for (int i = 0; i < rows_of(kTile); ++i) {
      std::memcpy(static_cast<Pair*>(target) + i * stride, values_[kTile][i], kTileRowBytes);
    }
  }
  template <int kSums, int kLeft, int kRight>
  void multiply() {
    static_assert(kSums != kLeft && kSums != kRight && kLeft != kRight);
    add_product(kSums, kLeft, kRight);
  }

 private:
  static void require(bool holds) {
    if (!holds) fail("matmul: an instruction does not fit the configuration of AMX's tiles");
  }
  int rows_of(int tile) const {
    require(rows_[tile] > 0);
    return rows_[tile];
  }

  // The first and the second halves of the pairs are summed apart, flushed and without flags.
  HWY_NOINLINE void add_product(int sums, int left, int right) {
    require(rows_of(sums) == rows_of(left) && rows_of(right) == kTileSide);
    const Tag<float> d;
    const Tag<Pair> pairs;
    const auto first = [&](auto v) { return hn::BitCast(d, hn::ShiftLeft<16>(v)); };
    const auto second = [&](auto v) { return first(hn::ShiftRight<16>(v)); };
    const std::uint64_t control = read_float_control();
    write_float_control(control | kFlushBits);
    for (int i = 0; i < rows_[sums]; ++i) {
      auto even = hn::Zero(d), odd = hn::Zero(d);
      for (int k = 0; k < kTileSide; ++k) {
        const auto a = hn::Set(pairs, values_[left][i][k]), b = hn::Load(pairs, values_[right][k]);
        even = hn::MulAdd(first(a), first(b), even);
        odd = hn::MulAdd(second(a), second(b), odd);
      }
      const auto before = hn::BitCast(d, hn::Load(pairs, values_[sums][i]));
      hn::Store(hn::BitCast(pairs, hn::Add(before, hn::Add(even, odd))), pairs, values_[sums][i]);
    }
    write_float_control(control);
  }

  alignas(64) Pair values_[kTileCount][kTileSide][kTileSide];
  int rows_[kTileCount] = {};
};

// Tiles 0 to 3 hold two by two blocks of the result, 4 and 5 their rows, and 6 and 7 their columns.
TileConfig config_for(int64_t rows) {
  const int64_t upper = std::min(rows, kTileSide), lower = rows - upper;
  const int64_t heights[] = {upper, upper, lower, lower, upper, lower, kTileSide, kTileSide};
  TileConfig config;
  for (int tile = 0; tile < kTileCount; ++tile) {
    config.rows[tile] = static_cast<std::uint8_t>(heights[tile]);
    config.row_bytes[tile] = heights[tile] > 0 ? kTileRowBytes : 0;
  }
  return config;
}

template <class Tiles>
void multiply_tile_block(Tiles& tiles, const PairProduct& p, int64_t row, int64_t column) {
  const int64_t b_stride = pair_stride(p.columns);
  const bool tall = p.rows - row > kTileSide, wide = p.columns - column > kTileSide;
  const Pair *a = p.a + row * p.a_stride, *b = p.b + column;
  const auto for_each_sum = [&](const auto& body) {
    float* const c = p.c + row * p.c_stride + column;
    body.template operator()<0>(c);
    if (wide) body.template operator()<1>(c + kTileSide);
    if (tall) body.template operator()<2>(c + kTileSide * p.c_stride);
    if (tall && wide) body.template operator()<3>(c + kTileSide * p.c_stride + kTileSide);
  };
  const auto left = [&](int part) {
    tiles.template load<4>(a + part * p.part_stride, p.a_stride);
    if (tall) tiles.template load<5>(a + part * p.part_stride + kTileSide * p.a_stride, p.a_stride);
  };
  const auto right = [&](int part) {
    tiles.template load<6>(b + part * p.part_stride * b_stride, b_stride);
    if (wide) tiles.template load<7>(b + part * p.part_stride * b_stride + kTileSide, b_stride);
  };
  const auto multiply = [&] {
    for_each_sum([&]<int k>(float*) { tiles.template multiply<k, 4 + k / 2, 6 + k % 2>(); });
  };

  for_each_sum([&]<int k>(float* c) {
    p.accumulates ? tiles.template load<k>(c, p.c_stride) : tiles.template zero<k>();
  });
  // Parts i and j meet where i + j < parts. The other products are below the last part's last bit.
  for (int64_t k = 0; k < p.pairs; k += kTileSide, a += kTileSide, b += kTileSide * b_stride) {
    for (int j = p.parts - 1; j >= 0; --j) {
      right(j);
      for (int i = p.parts - 1 - j; i >= 0; --i) {
        left(i);
        multiply();
      }
    }
  }
  for_each_sum([&]<int k>(float* c) { tiles.template store<k>(c, p.c_stride); });
}

template <class Tiles>
void multiply_on_tiles(const PairProduct& product) {
  constexpr int64_t kSide = 2 * kTileSide;
  const PairProduct p = product;  // a store could change the original
  Tiles tiles;
  for (int64_t row = 0; row < p.rows; row += kSide) {
    const int64_t rows = std::min(kSide, p.rows - row);
    if (row == 0 || rows < kSide) tiles.configure(config_for(rows));
    for (int64_t column = 0; column < p.columns; column += kSide) {
      multiply_tile_block(tiles, p, row, column);
    }
  }
}

}  // namespace

void multiply_on_amx(const PairProduct& product) { multiply_on_tiles<HardwareTiles>(product); }
void multiply_on_amx_model(const PairProduct& product) { multiply_on_tiles<ModelTiles>(product); }

}  // namespace steppe::detail::cpu::STEPPE_SIMD
#endif
