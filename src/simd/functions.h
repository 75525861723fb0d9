/* Elementary functions on vectors, good to about 2e-7. */

#define LN2 0.69314718f

INLINE vec vpolynomial(vec x, const float *highest_first, const int terms) {
  vec sum = vsplat(highest_first[0]);
  UNROLL for (int i = 1; i < terms; i++) sum = vfma(sum, x, vsplat(highest_first[i]));
  return sum;
}

/* exp(x) = power * (1 + fraction), with x clamped to where that is a normal number. Returns the fraction. */
INLINE vec vexp_parts(vec x, vec *power) {
  const float rounder = 0x1.8p23f + 127; /* adding it leaves the biased exponent in the low bits */
  x = vmin(vsplat(87), vmax(vsplat(-87), x));
  vec shifted = vfma(x, vsplat(1 / LN2), vsplat(rounder)), n = shifted - rounder;
  vec rest = vfma(n, vsplat(2.12194440e-4f), vfma(n, vsplat(-0.693359375f), x)); /* ln 2 in two parts */
  *power = (vec)((uvec)shifted << 23);
  /* The quintic with the least relative error in the fraction. By Horner's rule its terms would wait for each other. */
  const vec square = rest * rest, low = vfma(rest, vsplat(0.16666831f), vsplat(0.499994026f));
  const vec high = vfma(rest, vsplat(0.00833807181f), vsplat(0.0418725665f));
  return vfma(square, vfma(square, high, low), rest);
}

INLINE vec vexp(vec x) {
  vec power, fraction = vexp_parts(x, &power);
  return vfma(power, fraction, power);
}

INLINE vec vsigmoid(vec x) { return 1.0f / (1.0f + vexp(-x)); }

INLINE vec vtanh(vec x) {
  vec power, fraction = vexp_parts(2.0f * x, &power), exp_minus_one = vfma(power, fraction, power - 1.0f);
  return exp_minus_one / (exp_minus_one + 2.0f);
}

/* log((1 + s) / (1 - s)) for |s| up to 1/3. */
INLINE vec vlog_ratio(vec s) {
  static const float taylor[] = {2.f / 11, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2};
  return s * vpolynomial(s * s, taylor, 6);
}

/* For x in [0, 1]. */
INLINE vec vlog1p(vec x) { return vlog_ratio(x / (x + 2.0f)); }

/* For positive normal x. */
INLINE vec vlog(vec x) {
  ivec exponent = ((ivec)x - (ivec)vsplat(0.70710678f)) >> 23;
  vec mantissa = (vec)((uvec)x - ((uvec)exponent << 23));
  return vfma(vfloat(exponent), vsplat(LN2), vlog_ratio((mantissa - 1.0f) / (mantissa + 1.0f)));
}

/* For |x| up to pi / 2. */
INLINE void vsincos(vec x, vec *sine, vec *cosine) {
  static const float odd[] = {-1.f / 39916800, 1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1};
  static const float even[] = {-1.f / 3628800, 1.f / 40320, -1.f / 720, 1.f / 24, -1.f / 2, 1};
  *sine = x * vpolynomial(x * x, odd, 6);
  *cosine = vpolynomial(x * x, even, 6);
}

INLINE bool vany(ivec bits) { return vsum(vfloat(bits != 0)) != 0; }

/* Shuffles within quads are the cheap ones, so they do all they can. */
INLINE void vtranspose(vec rows[LANES]) {
  UNROLL for (vec *four = rows; four < rows + LANES; four += 4) {
    vec low[2], high[2];
    UNROLL for (int i = 0; i < 2; i++)
      low[i] = vzip_low(four[i], four[i + 2]), high[i] = vzip_high(four[i], four[i + 2]);
    four[0] = vzip_low(low[0], low[1]), four[1] = vzip_high(low[0], low[1]);
    four[2] = vzip_low(high[0], high[1]), four[3] = vzip_high(high[0], high[1]);
  }
  UNROLL for (int round = 4; round < LANES; round *= 2) {
    vec mixed[LANES];
    UNROLL for (int i = 0; i < LANES / 2; i++) {
      const vec *pair = rows + i + i / 4 * 4;
      mixed[i] = veven_quads(pair[0], pair[4]), mixed[i + LANES / 2] = vodd_quads(pair[0], pair[4]);
    }
    UNROLL for (int i = 0; i < LANES; i++) rows[i] = mixed[i];
  }
}

INLINE vec vfold_lanes(vec a, vec b) { return vzip_low(a, b) + vzip_high(a, b); }
INLINE vec vfold_quads(vec a, vec b) { return veven_quads(a, b) + vodd_quads(a, b); }

/* Lane i of the result is the sum of vector i. COUNT, a power of two up to LANES, does not change a sum's bits. */
INLINE vec vsum_some(const int COUNT, const vec *x) {
  vec sums[LANES / 4];
  UNROLL for (int i = 0; i < LANES; i += 4)
    sums[i / 4] = vfold_lanes(vfold_lanes(x[i % COUNT], x[(i + 2) % COUNT]),
                              vfold_lanes(x[(i + 1) % COUNT], x[(i + 3) % COUNT]));
  UNROLL for (int left = LANES / 8; left; left /= 2)
    UNROLL for (int i = 0; i < left; i++) sums[i] = vfold_quads(sums[2 * i], sums[2 * i + 1]);
  return sums[0];
}

INLINE vec vsum_each(const float *vectors) {
  vec x[LANES];
  UNROLL for (int i = 0; i < LANES; i++) x[i] = vload(vectors + i * LANES);
  return vsum_some(LANES, x);
}
