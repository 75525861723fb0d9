/* One Newton step takes a hardware estimate to nearly full precision, well ahead of a division. */
INLINE vec vreciprocal(vec x) {
  vec y = vreciprocal_estimate(x);
  return vfma(y, vfma(-x, y, vsplat(1)), y);
}

INLINE vec vreciprocal_sqrt(vec x) {
  vec y = vreciprocal_sqrt_estimate(x);
  return vfma(0.5f * y, vfma(-x * y, y, vsplat(1)), y);
}

INLINE vec vtwice_sqrt_plus(vec x, vec addend) {
  vec y = vreciprocal_sqrt_estimate(vmax(vsplat(FLT_MIN), x)), root = x * y;
  return vfma(root, vfma(-root, y, vsplat(3)), addend);
}
