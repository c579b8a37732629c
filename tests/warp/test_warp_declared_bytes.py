"""The shared memory that a kernel's source asks for, by the frame rule."""

import tilec.warp as wp


def declared(function, **options):
    kernel = wp.kernel(function, module="unique", **options)
    hooks = kernel.module.load("cuda:0", 64).get_kernel_hooks(kernel)
    assert hooks.backward_smem_bytes == (2 * hooks.forward_smem_bytes if options.get("enable_backward", True) else 0)
    return hooks.forward_smem_bytes


@wp.func
def needs(floats):
    wp.tile_zeros(floats, storage="shared")


def test_dead_tiles_count_and_round_up_while_register_tiles_and_views_do_not():
    def kernel():
        small = wp.tile_ones(3, storage="shared")
        wp.tile_broadcast(small, (100, 3)) * 2.0
        wp.tile_zeros(5, dtype=wp.vec3, storage="shared")

    assert declared(kernel) == declared(kernel, enable_backward=False) == 16 + 64


def test_callees_take_turns_after_their_caller():
    def kernel():
        needs(8)
        needs(512)
        wp.tile_zeros(4, storage="shared")

    assert declared(kernel) == 16 + 2048


def test_a_later_use_makes_a_tile_and_its_copies_shared():
    def kernel():
        tile = wp.tile_zeros((4, 4))
        copy = tile  # noqa: F841
        wp.tile_matmul(tile, tile)

    assert declared(kernel) == 3 * 64


def test_a_returned_tile_that_the_caller_promotes_counts_in_both():
    @wp.func
    def make():
        return wp.tile_zeros(16)

    def kernel():
        wp.tile_broadcast(make(), (2, 16))

    assert declared(kernel) == 2 * 64


def test_only_a_short_loop_over_plain_constants_counts_for_each_pass():
    def kernel():
        for _ in range(3):
            wp.tile_zeros(4, storage="shared")
        for _ in range(17):
            wp.tile_zeros(40, storage="shared")
        for _ in range(6 // 2):
            wp.tile_zeros(400, storage="shared")

    assert declared(kernel) == 3 * 16 + 160 + 1600
