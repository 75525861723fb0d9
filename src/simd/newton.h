/* One Newton step takes a hardware estimate to nearly full precision, and leaves the divider free for other work. */
INLINE vec vreciprocal_sqrt(vec x) {
  const vec y = vreciprocal_sqrt_estimate(x), half = (vec)((uvec)y - (1u << 23)); /* spares the multipliers */
  return y * vfma(-(x * y), half, vsplat(1.5f));
}

INLINE vec vtwice_sqrt_plus(vec x, vec addend) {
  vec y = vreciprocal_sqrt_estimate(vmax(vsplat(FLT_MIN), x)), root = x * y;
  return vfma(root, vfma(-root, y, vsplat(3)), addend);
}
