"""PTX for the reader's tests."""

HEADER = ".version 8.3\n.target sm_90a\n.address_size 64\n"

SAMPLE = (
    HEADER
    + r"""
.global .align 2 .s16 table[2][3] = {{1, -2}, {0x30, 10 / 2}};
.const .f32 halves[] = {0f3F000000, -1.5};
.global .u64 where = generic(table)+2;
.extern .shared .align 128 .b8 dynamic[];

.func (.param .b32 y) twice(.param .b32 x)
{
    .reg .b32 r;
    ld.param.b32 r, [x];
    shl.b32 r, r, 1;
    st.param.b32 [y], r;
    ret;
}

.visible .entry k(
    .param .u64 .ptr .global .align 4 out,
    .param .f32 scale,
    .param .align 64 .b8 map[128]
)
.reqntid 32, 2
.reqnctapercluster 2
{
    .reg .pred %p<2>;
    .reg .b32 %r<4>;
    .reg .b64 %rd<3>;
    .reg .v2 .b32 pair;
    .shared .align 8 .b64 full;
    .loc 1 7 3
    mov.u32 %r1, %tid.x;
    {
        .param .b32 x;
        .param .b32 result;
        st.param.b32 [x], %r1;
        call.uni (result), twice, (x);
        ld.param.b32 %r2, [result];
    }
    ld.param.u64 %rd1, [out];
    .loc 2 40 5, function_name $L__name, inlined_at 1 7 3
    mbarrier.init.shared::cta.b64 [full], 2 * WARP_SZ;
    shfl.sync.bfly.b32 %r3|%p1, %r2, 1, 31, -1;
    mov.b32 pair.x, %r3;
    mov.b32 pair.y, 0;
choices: .branchtargets store, done;
    @%p1 brx.idx %r2, choices;
store:
    .pragma "nounroll";
    st.global.v2.b32 [%rd1+8], pair;
done:
    ret;
}
.file 1 "/src/caf\303\251.cu"
.file 2 "barrier.h"
.section .debug_str
{
$L__name:
.b8 102,0
}
"""
)
BODY_LINE = 7


def kernel(body):
    """A module whose kernel `k` has `body` from line BODY_LINE on."""
    return (
        f"{HEADER}.shared .b32 tile[8];\n.entry k() {{\n"
        f".reg .pred %p<2>; .reg .b32 %r<4>; .reg .b64 %rd<2>;\n{body}\n}}\n"
    )
