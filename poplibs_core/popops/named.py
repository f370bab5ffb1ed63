"""The element-wise operations by name. Each has three forms: a new tensor, in place, and with an output."""

from poplibs_core.popops import signatures as _signatures

abs, abs_in_place, abs_with_output = _signatures.unary("abs", "The absolute value of `a`")
asin, asin_in_place, asin_with_output = _signatures.unary("asin", "The arcsine of `a`")
bitwise_not, bitwise_not_in_place, bitwise_not_with_output = _signatures.unary("bitwise_not", "`~a`")
cbrt, cbrt_in_place, cbrt_with_output = _signatures.unary("cbrt", "The cube root of `a`")
ceil, ceil_in_place, ceil_with_output = _signatures.unary("ceil", "`a` rounded up")
cos, cos_in_place, cos_with_output = _signatures.unary("cos", "The cosine of `a`")
count_leading_zeros, count_leading_zeros_in_place, count_leading_zeros_with_output = _signatures.unary(
    "count_leading_zeros", "The number of zero bits above the highest set bit of `a`"
)
erf, erf_in_place, erf_with_output = _signatures.unary("erf", "The error function of `a`")
exp, exp_in_place, exp_with_output = _signatures.unary("exp", "e to the power `a`")
exp2, exp2_in_place, exp2_with_output = _signatures.unary("exp2", "2 to the power `a`")
expm1, expm1_in_place, expm1_with_output = _signatures.unary("expm1", "`exp(a) - 1`, accurate for small `a`")
floor, floor_in_place, floor_with_output = _signatures.unary("floor", "`a` rounded down")
gelu_erf, gelu_erf_in_place, gelu_erf_with_output = _signatures.unary(
    "gelu_erf", "`a` times the standard normal distribution function at `a`"
)
inv, inv_in_place, inv_with_output = _signatures.unary("inv", "`1 / a`")
is_finite, is_finite_in_place, is_finite_with_output = _signatures.unary(
    "is_finite", "Whether `a` is neither infinite nor NaN"
)
is_inf, is_inf_in_place, is_inf_with_output = _signatures.unary("is_inf", "Whether `a` is infinite")
is_nan, is_nan_in_place, is_nan_with_output = _signatures.unary("is_nan", "Whether `a` is NaN")
log, log_in_place, log_with_output = _signatures.unary("log", "The natural logarithm of `a`")
log1p, log1p_in_place, log1p_with_output = _signatures.unary("log1p", "`log(1 + a)`, accurate for small `a`")
logical_not, logical_not_in_place, logical_not_with_output = _signatures.unary("logical_not", "`not a`")
nearby_int, nearby_int_in_place, nearby_int_with_output = _signatures.unary(
    "nearby_int", "`a` rounded to the nearest whole number, with ties to even"
)
neg, neg_in_place, neg_with_output = _signatures.unary("neg", "`-a`")
popcount, popcount_in_place, popcount_with_output = _signatures.unary(
    "popcount", "The number of set bits in `a`"
)
relu, relu_in_place, relu_with_output = _signatures.unary("relu", "`max(a, 0)`")
round, round_in_place, round_with_output = _signatures.unary(
    "round", "`a` rounded to the nearest whole number, with ties away from zero"
)
rsqrt, rsqrt_in_place, rsqrt_with_output = _signatures.unary("rsqrt", "`1 / sqrt(a)`")
sigmoid, sigmoid_in_place, sigmoid_with_output = _signatures.unary("sigmoid", "`1 / (1 + exp(-a))`")
signum, signum_in_place, signum_with_output = _signatures.unary(
    "signum", "The sign of `a` (-1, 0 or 1, and 0 for NaN)"
)
sin, sin_in_place, sin_with_output = _signatures.unary("sin", "The sine of `a`")
sqrt, sqrt_in_place, sqrt_with_output = _signatures.unary(
    "sqrt", "The square root of `a`, truncated for integers"
)
square, square_in_place, square_with_output = _signatures.unary("square", "`a * a`")
tan, tan_in_place, tan_with_output = _signatures.unary("tan", "The tangent of `a`")
tanh, tanh_in_place, tanh_with_output = _signatures.unary("tanh", "The hyperbolic tangent of `a`")
trunc, trunc_in_place, trunc_with_output = _signatures.unary("trunc", "`a` rounded towards zero")
add, add_in_place, add_with_output = _signatures.binary("add", "`a + b`")
sub, sub_in_place, sub_with_output = _signatures.binary("sub", "`a - b`")
mul, mul_in_place, mul_with_output = _signatures.binary("mul", "`a * b`")
div, div_in_place, div_with_output = _signatures.binary("div", "`a / b`, rounded towards zero for integers")
rem, rem_in_place, rem_with_output = _signatures.binary(
    "rem", "The remainder of `a / b`, which has the sign of `a`"
)
pow, pow_in_place, pow_with_output = _signatures.binary("pow", "`a` to the power `b`, truncated for integers")
atan2, atan2_in_place, atan2_with_output = _signatures.binary(
    "atan2", "The arctangent of `a / b`, in the quadrant that their signs give"
)
min, min_in_place, min_with_output = _signatures.binary("min", "The lesser of `a` and `b`, ignoring a NaN")
max, max_in_place, max_with_output = _signatures.binary("max", "The greater of `a` and `b`, ignoring a NaN")
eq, eq_in_place, eq_with_output = _signatures.binary("eq", "`a == b`")
neq, neq_in_place, neq_with_output = _signatures.binary("neq", "`a != b`")
lt, lt_in_place, lt_with_output = _signatures.binary("lt", "`a < b`")
lteq, lteq_in_place, lteq_with_output = _signatures.binary("lteq", "`a <= b`")
gt, gt_in_place, gt_with_output = _signatures.binary("gt", "`a > b`")
gteq, gteq_in_place, gteq_with_output = _signatures.binary("gteq", "`a >= b`")
logical_and, logical_and_in_place, logical_and_with_output = _signatures.binary("logical_and", "`a and b`")
logical_or, logical_or_in_place, logical_or_with_output = _signatures.binary("logical_or", "`a or b`")
bitwise_and, bitwise_and_in_place, bitwise_and_with_output = _signatures.binary("bitwise_and", "`a & b`")
bitwise_or, bitwise_or_in_place, bitwise_or_with_output = _signatures.binary("bitwise_or", "`a | b`")
bitwise_xor, bitwise_xor_in_place, bitwise_xor_with_output = _signatures.binary("bitwise_xor", "`a ^ b`")
bitwise_xnor, bitwise_xnor_in_place, bitwise_xnor_with_output = _signatures.binary(
    "bitwise_xnor", "`~(a ^ b)`"
)
shift_left, shift_left_in_place, shift_left_with_output = _signatures.binary("shift_left", "`a << b`")
shift_right, shift_right_in_place, shift_right_with_output = _signatures.binary(
    "shift_right", "`a >> b`, with zeros shifted in"
)
shift_right_sign_extend, shift_right_sign_extend_in_place, shift_right_sign_extend_with_output = (
    _signatures.binary("shift_right_sign_extend", "`a >> b`, with copies of the top bit shifted in")
)
variance_to_inv_std_dev, variance_to_inv_std_dev_in_place, variance_to_inv_std_dev_with_output = (
    _signatures.binary("variance_to_inv_std_dev", "`1 / sqrt(a + b)`, for a variance `a` and an epsilon `b`")
)
inv_std_dev_to_variance, inv_std_dev_to_variance_in_place, inv_std_dev_to_variance_with_output = (
    _signatures.binary("inv_std_dev_to_variance", "`1 / (a * a) - b`, which undoes `variance_to_inv_std_dev`")
)
clamp, clamp_in_place, clamp_with_output = _signatures.ternary(
    "clamp", "`a`, kept within the range from `b` to `c`"
)
select, select_in_place, select_with_output = _signatures.ternary(
    "select", "`a` where the BOOL `c` is true and `b` elsewhere"
)

# PopLibs spells these as C does.
nearbyint = nearby_int
nearbyint_in_place = nearby_int_in_place
nearbyint_with_output = nearby_int_with_output

variance_to_inv_std_dev = _signatures.with_result_type(variance_to_inv_std_dev)
inv_std_dev_to_variance = _signatures.with_result_type(inv_std_dev_to_variance)
