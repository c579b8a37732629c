"""Programs that make a fixed list of calls: those of the builtins that the random programs leave out.

Each thread has a scalar `x`, a `vec3` each in `a` to `f`, a `mat33` `m`, unit quaternions `p` and `q`, a transform `t`,
spatial vectors `s` and `w`, and two random states. Each call is listed under the family of its result. The calls keep
clear of where Warp's gradient is wrong: at noise whose state is drawn from later, and at parts that are overwritten.
"""

from warp_programs import EPSILONS, Kind, Parameter, Program

FIRST_SEED, THREADS = 10**9, 24
INPUTS = {"x": "s", **dict.fromkeys("abcdef", "v3"), "m": "m33", "p0": "q", "q0": "q"}
PROLOGUE = """
    p = wp.normalize(p0)
    q = wp.normalize(q0)
    t = wp.transformation(a, p)
    s = wp.types.vector(b[0], b[1], b[2], c[0], c[1], c[2])
    w = wp.types.vector(d[0], d[1], d[2], e[0], e[1], e[2])
    state = wp.rand_init(7, i)
    field = wp.rand_init(8, i)
    m22 = m[:2, :2]
    scale = wp.abs(f) + V3(T(0.5))
    U, sigma, V = wp.svd3(m)
    U2, sigma2, V2 = wp.svd2(m22)
    Q, R = wp.qr3(m)
    E, values = wp.eig3(m + wp.transpose(m))
    axis, angle = wp.quat_to_axis_angle(p0)
    position, rotation, stretch = wp.transform_decompose(wp.transform_compose(a, p, scale))
    moved = wp.transform_identity(dtype=T)
    wp.transform_set_translation(moved, b)
    wp.transform_set_rotation(moved, q)
"""
ANY_FLOAT = {
    "s": """wp.erfc(x * T(3.0)); wp.erfinv(x * T(0.6)); wp.erfcinv(x * T(0.6) + T(1.0)); wp.pos(x); wp.value(x)
        wp.div_approx(x, scale[0]); T(wp.argmin(a)); T(wp.argmax(a)); T(wp.unot(i)); wp.spatial_dot(s, w); angle
        T(wp.bit_count(i - 9)); T(wp.intersect_tri_tri(a, b, c, d, e, f))""",
    "v2": "sigma2",
    "v3": """sigma; values; axis; stretch; position; wp.spatial_top(s); wp.spatial_bottom(s)
        wp.spatial_top(wp.spatial_cross(s, w)); wp.spatial_bottom(wp.spatial_cross(s, w))
        wp.spatial_top(wp.spatial_cross_dual(s, w)); wp.spatial_bottom(wp.spatial_cross_dual(s, w))
        wp.spatial_bottom(wp.spatial_adjoint(m, wp.skew(a)) * s)
        wp.transform_point(wp.transform_to_matrix(t), b); wp.transform_vector(wp.transform_compose(a, p, c), b)""",
    "m22": "U2 * wp.transpose(V2)",
    "m33": "U; V; Q; R; E; wp.inverse_approx(m * T(0.1) + wp.identity(n=3, dtype=T))",
    "q": """rotation; wp.quat_rpy(a[0], a[1], a[2]); wp.quat_slerp(p, q, x * x * T(0.4)); wp.types.quaternion(a, x)
        wp.quat_from_matrix(wp.quat_to_matrix(p))""",
    "t": "moved; wp.transform_from_matrix(wp.transform_to_matrix(t))",
}
ONLY_FLOAT32 = {
    "s": """wp.norm_l1(a); wp.norm_huber(a); wp.norm_pseudo_huber(a, 0.5); wp.quat_twist_angle(axis, q)
        wp.quat_twist_angle_signed(axis, q); float(wp.lower_bound(cdf, x)); float(wp.lower_bound(cdf, 1, 3, x))
        float(wp.sample_cdf(state, cdf)); float(wp.poisson(state, 3.0)); float(wp.poisson(state, 30.0))
        wp.noise(field, x); wp.noise(field, a[:2]); wp.noise(field, a); wp.noise(field, p0[:])
        wp.pnoise(field, scale[0] * 3.0, 2); wp.pnoise(field, scale * 3.0, 2, 3, 4)
        float(wp.cast(x, wp.uint32) >> wp.uint32(20))""",
    "v2": """wp.sample_triangle(state); wp.sample_unit_ring(state); wp.sample_unit_disk(state)
        wp.sample_unit_square(state); wp.curlnoise(field, a[:2], wp.uint32(3), 1.7, 0.4)""",
    "v3": """wp.sample_unit_sphere(state); wp.sample_unit_hemisphere(state); wp.sample_unit_hemisphere_surface(state)
        wp.sample_unit_cube(state); wp.curlnoise(field, a, wp.uint32(2)); wp.curlnoise(field, p0[:])
        wp.smooth_normalize(a); wp.quat_to_rpy(q); wp.quat_to_euler(q, 2, 0, 1); wp.quat_to_euler(q, 1, 0, 1)
        wp.velocity_at_point(s, a); wp.closest_point_edge_edge(a, b, c, d, 1.0e-6)
        wp.spatial_bottom(wp.transform_twist(t, s)); wp.spatial_top(wp.transform_wrench(t, s))""",
    "q": "wp.quat_from_euler(a, 1, 2, 0); wp.quat_between_vectors(a, b); wp.quat_twist(axis, q)",
}
LISTS = [("float64", ANY_FLOAT), ("float32", ONLY_FLOAT32)]
SEEDS = range(FIRST_SEED, FIRST_SEED + len(LISTS))


def listed_program(seed):
    dtype, calls = LISTS[seed - FIRST_SEED]
    parameters = {f"in_{name}": Parameter(Kind(family, dtype), (THREADS,)) for name, family in INPUTS.items()}
    lines = ["i = wp.tid()", *(f"{name} = in_{name}[i]" for name in INPUTS), *PROLOGUE.strip().split("\n    ")]
    lines += ["cdf = wp.zeros(4, dtype=float)", *(f"cdf[{n}] = {(n + 1) ** 2 / 16}" for n in range(4))]
    for family, text in calls.items():
        listed = [call.strip() for call in text.replace("\n", ";").split(";")]
        parameters[f"out_{family}"] = Parameter(Kind(family, dtype), (THREADS, len(listed)), is_output=True)
        lines += [f"out_{family}[i, {n}] = {call}" for n, call in enumerate(listed)]
    header = ", ".join(f"{name}: {parameter}" for name, parameter in parameters.items())
    types = f"T, V3 = wp.{dtype}, {Kind('v3', dtype)}"
    text = "\n    ".join([f"{types}\n\n@wp.kernel\ndef kernel({header}):", *lines]) + "\n"
    return Program(seed, text, parameters, (THREADS,), 32, False, True, EPSILONS[dtype])
