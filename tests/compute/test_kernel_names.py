import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.model.kernel_names import kernel_kind, short_kernel_names, uses_tensor_cores


@pytest.mark.parametrize(
    ("name", "kind", "tensor_cores"),
    [
        ("ampere_sgemm_128x64_tn", "matmul", False),
        ("ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_tn", "matmul", True),
        ("custom-call.3: nvjet_sm90_tst_128x160_64x5_2x1_v_bz_NNT", "matmul", True),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_warpsize4x2x1_ffma_aligna4", "matmul", False),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_nt_n_tilesize128x256x32", "matmul", True),
        ("Cijk_Ailk_Bljk_BBS_BH_MT64x64x64_MI16x16x16x1_SN", "matmul", True),
        ("triton_tem_fused_addmm_3", "matmul", None),
        ("gemm_fusion_dot.3", "matmul", None),
        (
            "void cudnn::detail::dgrad_engine<float, 512, 6>(int, float const*)",
            "convolution",
            False,
        ),
        ("void pytorch_flash::flash_fwd_kernel<Traits<64>, true>(Params)", "attention", True),
        ("void cudnn::ops::nchwToNhwcKernel<float, float>(Params)", "layout", False),
        ("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)", "collective", False),
        ("Memcpy HtoD (Pinned -> Device)", "copy", False),
        # These are only named after a matmul.
        ("triton_poi_fused__scaled_dot_product_cudnn_attention_add_5", "other", False),
        ("void splitKreduce_kernel<32, float>(cublasGemmParams<float>)", "other", False),
        ("void fbgemm_gpu::permute_2D_data_kernel<false, int>(int)", "other", False),
        ("loop_convert_fusion", "other", False),
    ],
)
def test_a_name_tells_the_work(name, kind, tensor_cores):
    assert (kernel_kind(name), uses_tensor_cores(name)) == (kind, tensor_cores)


def test_short_names_keep_what_tells_kernels_apart():
    native = "void at::native::elementwise_kernel<4, at::native::{}, Array<char*, 3> >(int)"
    mangled = "_ZN7cutlass13device_kernelIN5flash12FlashAttnFwdILi{}EEEEEvNT_6ParamsE"
    names = {
        native.format("CUDAFunctor_add<float>"): "elementwise_kernel<CUDAFunctor_add, float>",
        native.format("CUDAFunctor_add<c10::Half>"): "elementwise_kernel<CUDAFunctor_add, Half>",
        native.format("FillFunctor<float>"): "elementwise_kernel<FillFunctor>",
        "void cutlass::Kernel2<cutlass_80_simt_sgemm_nt>(P::Params)": "cutlass_80_simt_sgemm_nt",
        "void cutlass::device_kernel<GemmUniversal<64> >(P)": "device_kernel<GemmUniversal>",
        mangled.format(64): "device_kernel<flash, 64>",
        mangled.format(128): "device_kernel<flash, 128>",
        "Memcpy HtoD (Pinned -> Device)": "Memcpy HtoD (Pinned -> Device)",
    }  # fmt: skip
    assert short_kernel_names(names) == names


@given(st.lists(st.text("_ZNILi12E<>(), ak:", max_size=24), unique=True, max_size=8))
def test_short_names_always_differ(names):
    assert len(set(short_kernel_names(names).values())) == len(names)
