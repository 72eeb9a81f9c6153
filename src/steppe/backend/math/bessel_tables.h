#pragma once

#include "steppe/backend/math/value.h"

// Written by scripts/fit_special.py, which gives the range of each polynomial.
namespace steppe::detail::math {

// I0(x), at t = x^2
template <class V>
STEPPE_FORMULA_INLINE V i0_near(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1p+0, 0x1.000002p-2, 0x1.ffffb2p-7, 0x1.c71ffp-12, 0x1.c6f90ep-18,
                        0x1.240138p-24, 0x1.fcf7eap-32, 0x1.7151ap-39, 0x1.a9fc86p-48,
                        0x1.05dd98p-54);
  } else {
    return power_series(t, 0x1p+0, 0x1.fffffffffffefp-3, 0x1.0000000000124p-6,
                        0x1.c71c71c719324p-12, 0x1.c71c71c763d34p-18, 0x1.234567862da95p-24,
                        0x1.02e85c3f613d8p-31, 0x1.522a3f82c6a47p-39, 0x1.522a839367ec2p-47,
                        0x1.0b2eb587c8d29p-55, 0x1.5624acfbbbe11p-64, 0x1.686f3ee4678cap-73,
                        0x1.4abd098a5abfep-82, 0x1.97bc18744090ep-92, 0x1.00b845500e28ap-100);
  }
}

// sqrt(x) exp(-x) I0(x), at t = far_variable(x, 8)
template <class V>
STEPPE_FORMULA_INLINE V i0_far(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.9b72b8p-2, -0x1.af2c72p-9, 0x1.0339e2p-11, -0x1.4c88f2p-14,
                        0x1.f8dc7cp-17, -0x1.a6e6c2p-19);
  } else {
    return power_series(t, 0x1.9b72b66de3991p-2, -0x1.af2b8cd865899p-9, 0x1.03732343cb191p-11,
                        -0x1.4d6838f861f89p-14, 0x1.d4141cc4a6d3ap-17, -0x1.7221966bf1733p-19,
                        0x1.56f32ea7d2ecbp-21, -0x1.8781f87e0e171p-23, 0x1.249c5dee381aep-24,
                        -0x1.25d04477d44d6p-25, 0x1.591bc349f7293p-26, -0x1.1aab4cb80fe36p-27,
                        -0x1.6d8dd0ed09252p-28, 0x1.c7e7f33fb7c85p-27, -0x1.d11e6216110edp-28,
                        -0x1.82e7e2cdb92dep-28, 0x1.bd01ee9f306ffp-28, 0x1.7c0ea70c4578fp-30,
                        -0x1.b73952c488355p-29, -0x1.888af5ef49aabp-33, 0x1.029c92bda0ca7p-30,
                        0x1.7c26a55de5a2ap-38, -0x1.1b6f085667dd1p-33);
  }
}

// (K0(x) + log(x) I0(x)), at t = x^2
template <class V>
STEPPE_FORMULA_INLINE V k0_near(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.dadb02p-4, 0x1.1dadacp-2, 0x1.9daefcp-6, 0x1.bb3e52p-11,
                        0x1.0317b2p-16);
  } else {
    return power_series(t, 0x1.dadb014541eb2p-4, 0x1.1dadb014541edp-2, 0x1.9dadb01453f5ep-6,
                        0x1.bb90e85e14c51p-11, 0x1.f474766ef6444p-17, 0x1.5d6b28cdecc4dp-23,
                        0x1.4c1f095735d82p-30, 0x1.d195313317642p-38);
  }
}

// sqrt(x) exp(x) K0(x), at t = far_variable(x, 1)
template <class V>
STEPPE_FORMULA_INLINE V k0_far(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.37f5dep+0, 0x1.7dcec2p-5, -0x1.0e053cp-6, 0x1.a64668p-8,
                        -0x1.58023cp-9, 0x1.27f162p-10, -0x1.075aa8p-11, 0x1.5fdaf6p-13,
                        -0x1.e1cadep-15, 0x1.4738p-14, -0x1.5def42p-15);
  } else {
    return power_series(t, 0x1.37f5dd35f91a9p+0, 0x1.7dce5e1216384p-5, -0x1.0e0068ce4b91p-6,
                        0x1.a682ea76160e8p-8, -0x1.5912be930cceap-9, 0x1.22dd476da185bp-10,
                        -0x1.f4f71b3ef8bd8p-12, 0x1.b6c67faede78cp-13, -0x1.855933bbc11a9p-14,
                        0x1.5d3a9085d6602p-15, -0x1.3c04f61d04534p-16, 0x1.203ccfb45b3a2p-17,
                        -0x1.088cf4f9d1633p-18, 0x1.e58c605760197p-20, -0x1.c1063475d615p-21,
                        0x1.b9616d62afb2dp-22, -0x1.a4286c36b630dp-23, 0x1.0174f7c7b9aebp-24,
                        -0x1.a5183bf1c9e0bp-26, 0x1.6fd3ded4b3751p-25, -0x1.8610fc433ee5fp-26,
                        -0x1.313142b2806afp-27, 0x1.6247ee45bb564p-28, 0x1.4242f959518f2p-28,
                        -0x1.48d4d675d7f12p-29);
  }
}

// J0(x), at t = x^2 / 8 - 1
template <class V>
STEPPE_FORMULA_INLINE V j0_near(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, -0x1.9287cep-3, -0x1.21c582p-1, 0x1.eb0968p-2, -0x1.0c5a7cp-3,
                        0x1.2cb07ap-6, -0x1.9df5ecp-10, 0x1.83efd4p-14, -0x1.004d08p-18);
  } else {
    return power_series(t, -0x1.9287ceca38d6bp-3, -0x1.21c581744c39cp-1, 0x1.eb0968d968a5cp-2,
                        -0x1.0c5a89dc25e55p-3, 0x1.2cb0ce3a76828p-6, -0x1.9de9d1840bbf5p-10,
                        0x1.830ec3855fd17p-14, -0x1.066b29e9c1235p-18, 0x1.0e184d8477eaep-23,
                        -0x1.b4b4156133214p-29, 0x1.1cf38176d2956p-34, -0x1.325dc8bd86a09p-40);
  }
}

// (Y0(x) - 2 log(x) J0(x) / pi), at t = x^2 / 8 - 1
template <class V>
STEPPE_FORMULA_INLINE V y0_near(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.1de48p-1, 0x1.a1331ap-5, -0x1.9d62d6p-2, 0x1.340314p-3,
                        -0x1.940552p-6, 0x1.343d98p-9, -0x1.38361cp-13, 0x1.c030bcp-18);
  } else {
    return power_series(t, 0x1.1de47f3d61dbbp-1, 0x1.a1331a69b9ad2p-5, -0x1.9d62c655f0462p-2,
                        0x1.3403132dcde11p-3, -0x1.9408055c42d84p-6, 0x1.343e1fcd27e89p-9,
                        -0x1.36d3e488cd84cp-13, 0x1.bf172601a3492p-18, -0x1.e2dff7f6cb8f7p-23,
                        0x1.968174f3c63ecp-28, -0x1.12aa61292479dp-33, 0x1.3025800566296p-39);
  }
}

// Re (J0(x) + i Y0(x)) sqrt(x) exp(-i x), at t = far_variable(x, 4)
template <class V>
STEPPE_FORMULA_INLINE V wave0_real(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.1d1324p-1, 0x1.2eef76p-7, -0x1.218274p-9, 0x1.bd68dep-12,
                        -0x1.166a6cp-14, 0x1.4cf816p-17, -0x1.894b4ap-20);
  } else {
    return power_series(t, 0x1.1d1324c2b3b2dp-1, 0x1.2eef2fcfd0c28p-7, -0x1.218842da282a8p-9,
                        0x1.bdae674c25142p-12, -0x1.15193c7bfdeabp-14, 0x1.3bce5a4aaf399p-17,
                        -0x1.ab0973b4d1fcp-20, 0x1.2f2143dc5ab24p-22, -0x1.567d9bc8fc4bap-25,
                        0x1.fb0ab7253c8fcp-28, -0x1.bbebae252b77ep-30, 0x1.0a75ed1a32e74p-33,
                        -0x1.8ffc0156cb63ep-35, 0x1.34a0c380c0fap-36, 0x1.f462317133c45p-40);
  }
}

// Im (J0(x) + i Y0(x)) sqrt(x) exp(-i x), at t = far_variable(x, 4)
template <class V>
STEPPE_FORMULA_INLINE V wave0_imag(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, -0x1.24415cp-1, 0x1.e4ca14p-8, -0x1.a0c5c2p-11, 0x1.c1619ep-19,
                        0x1.57f5cep-16, -0x1.39b7c2p-18);
  } else {
    return power_series(t, -0x1.24415c640b6ddp-1, 0x1.e4ca69e7f80fp-8, -0x1.a090968005d49p-11,
                        0x1.abedec121c10ep-19, 0x1.44e429726f48ep-16, -0x1.247a71b849b6bp-18,
                        0x1.8fcc94b43c0dfp-21, -0x1.771f905cfb7bp-23, 0x1.29e97eb15136dp-25,
                        -0x1.40031980002d7p-28, 0x1.6672df6be4eccp-30, -0x1.19962c4ffb20bp-32,
                        0x1.cb5d2ccbf3b09p-40, -0x1.29fe5201a43e6p-36, 0x1.e18d655b72851p-39,
                        0x1.26fd35f9b8114p-40);
  }
}

// I1(x) / x, at t = x^2
template <class V>
STEPPE_FORMULA_INLINE V i1_near(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1p-1, 0x1p-4, 0x1.55554ap-9, 0x1.c71dbap-15, 0x1.6c0916p-21,
                        0x1.84ede8p-28, 0x1.2484d6p-35, 0x1.697ea6p-43, 0x1.a12cb8p-52,
                        0x1.8f8ffcp-59);
  } else {
    return power_series(t, 0x1p-1, 0x1.ffffffffffffbp-5, 0x1.55555555555e8p-9,
                        0x1.c71c71c71b003p-15, 0x1.6c16c16c337d6p-21, 0x1.845c8a0a4e161p-28,
                        0x1.27e4fb9d6ded8p-35, 0x1.522a410fbdbcep-43, 0x1.2c97803a2e3f4p-51,
                        0x1.ab7ef898d374cp-60, 0x1.f19e92c8fe859p-69, 0x1.e0e5d39b4eab1p-78,
                        0x1.958ce9d12ccbp-87, 0x1.da62c532fc7fap-97, 0x1.0ca76e7865258p-105);
  }
}

// sqrt(x) exp(-x) I1(x), at t = far_variable(x, 8)
template <class V>
STEPPE_FORMULA_INLINE V i1_far(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.8fd9bep-2, 0x1.39f8dcp-7, -0x1.4de69ap-10, 0x1.75cae2p-13,
                        -0x1.c42ad8p-16, 0x1.55f34ep-18, -0x1.27c1a8p-20);
  } else {
    return power_series(t, 0x1.8fd9be12cbe72p-2, 0x1.39f8943430681p-7, -0x1.4de5eccdca56p-10,
                        0x1.7656de1444f01p-13, -0x1.c5c1b5abb4b99p-16, 0x1.34bc2d0344275p-18,
                        -0x1.f0af3688cde84p-21, 0x1.f79e3a80772bfp-23, -0x1.58fe0acbb154fp-24,
                        0x1.486e807f14fdap-25, -0x1.7a1945ff92381p-26, 0x1.3c438b5632466p-27,
                        0x1.672f2cb087e8dp-28, -0x1.da36e7bae929bp-27, 0x1.f0a5e8a90afdbp-28,
                        0x1.818f6e7d86a9cp-28, -0x1.c8c63064a53a8p-28, -0x1.62761a2fe5079p-30,
                        0x1.b7f64310610ecp-29, 0x1.3303b42225b8bp-33, -0x1.fba397f455fa3p-31,
                        0x1.c805ab910efb2p-41, 0x1.11468dab7b001p-33);
  }
}

// x (K1(x) - log(x) I1(x)), at t = x^2
template <class V>
STEPPE_FORMULA_INLINE V k1_near(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1p+0, -0x1.3b5b58p-2, -0x1.5daeep-4, -0x1.3002f4p-8, -0x1.e8582ap-14);
  } else {
    return power_series(t, 0x1p+0, -0x1.3b5b6028a83ebp-2, -0x1.5dadb014539b4p-4,
                        -0x1.303ae72a45ce8p-8, -0x1.d802af3256d5dp-14, -0x1.a291a9733c24cp-20,
                        -0x1.e1fb0cf0d3679p-27, -0x1.8d824df05032cp-34);
  }
}

// sqrt(x) exp(x) K1(x), at t = far_variable(x, 1)
template <class V>
STEPPE_FORMULA_INLINE V k1_far(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.5cf786p+0, -0x1.3d7d7ap-3, 0x1.0a319p-4, -0x1.d681a8p-6,
                        0x1.a94a6ap-7, -0x1.86ab64p-8, 0x1.7b6f1cp-9, -0x1.6dd4p-10, 0x1.b8565p-12,
                        -0x1.59139ap-13, 0x1.3a1a78p-12, -0x1.48453ep-13);
  } else {
    return power_series(t, 0x1.5cf785b4a0203p+0, -0x1.3d7d8a7c6fb7ap-3, 0x1.0a2ffa3855e8ap-4,
                        -0x1.d67392f831e47p-6, 0x1.aa0dea82083fep-7, -0x1.885f54b0fa6d7p-8,
                        0x1.6d8f8401f60b3p-9, -0x1.5796cacb3ac61p-10, 0x1.4522bf21da614p-11,
                        -0x1.355ca86cfd11bp-12, 0x1.27ab6b12fa482p-13, -0x1.1b9c4e9151b77p-14,
                        0x1.10eaf3d989e81p-15, -0x1.07d502327a33bp-16, 0x1.fec4d76de8e1ep-18,
                        -0x1.e4f80caaffa83p-19, 0x1.d3c37f975e622p-20, -0x1.08e1fd8c2e491p-20,
                        0x1.0acda6f5a3dcfp-21, -0x1.0ed7ab7e47712p-24, 0x1.085c65a66ccf3p-26,
                        -0x1.61779aff2b68ap-23, 0x1.81d108a395c86p-24, 0x1.86131d082dbddp-25,
                        -0x1.b67521cce8fcfp-26, -0x1.28e2406738ac2p-26, 0x1.34d4d105252fdp-27);
  }
}

// J1(x) / x, at t = x^2 / 8 - 1
template <class V>
STEPPE_FORMULA_INLINE V j1_near(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.21c582p-3, -0x1.eb096cp-3, 0x1.9287c6p-4, -0x1.2caffp-6,
                        0x1.02b432p-9, -0x1.233266p-13, 0x1.c978d2p-18);
  } else {
    return power_series(t, 0x1.21c581744c39cp-3, -0x1.eb0968d968a63p-3, 0x1.9287ceca38d76p-4,
                        -0x1.2cb0ce3a7647cp-6, 0x1.02b222f28807dp-9, -0x1.224b12a485c29p-13,
                        0x1.cb3b8954e226ep-18, -0x1.0e184c0077ecep-22, 0x1.eb4aac9807d45p-28,
                        -0x1.64367ce4941ebp-33, 0x1.a4fab6d08dfbdp-39);
  }
}

// x (Y1(x) - 2 log(x) J1(x) / pi), at t = x^2 / 8 - 1
template <class V>
STEPPE_FORMULA_INLINE V y1_near(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.7d45a6p-6, 0x1.df8c4ap+0, 0x1.a0e78cp-2, -0x1.3e4cecp-1,
                        0x1.4bee78p-3, -0x1.53afcp-6, 0x1.ac2d3ap-10, -0x1.6f4f46p-14);
  } else {
    return power_series(t, 0x1.7d45c341707a9p-6, 0x1.df8c49950c305p+0, 0x1.a0e7533462ec5p-2,
                        -0x1.3e4ce528ccaa3p-1, 0x1.4bf0b1c901d3ap-3, -0x1.53b1b41b9e592p-6,
                        0x1.aa640939001c9p-10, -0x1.6dac47aa9a673p-14, 0x1.c9d65062821p-19,
                        -0x1.b5e8fa6581f11p-24, 0x1.4ade9252f1f69p-29, -0x1.959866acbfa0ep-35,
                        0x1.9b0c2d6b600a8p-41);
  }
}

// Re (J1(x) + i Y1(x)) sqrt(x) exp(-i x), at t = far_variable(x, 4)
template <class V>
STEPPE_FORMULA_INLINE V wave1_real(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, -0x1.166562p-1, -0x1.834be4p-6, 0x1.d90516p-9, -0x1.e81d7p-12,
                        0x1.cb3c58p-15, -0x1.13aea6p-17, 0x1.8c9eaap-20);
  } else {
    return power_series(t, -0x1.166561bf9484p-1, -0x1.834bcd361c59p-6, 0x1.d902e28647acbp-9,
                        -0x1.e84b793f7243bp-12, 0x1.cc8549fcf6caep-15, -0x1.0841e433545f1p-17,
                        0x1.6b30906d9e18p-20, -0x1.91030577367a7p-23, 0x1.df000d77c9ed1p-26,
                        -0x1.c6f20ecb14e81p-28, 0x1.83b3c2e2e23e6p-31, -0x1.a763ff692d0d3p-34,
                        0x1.2252d27db91bfp-34, 0x1.6eed9105fcda5p-38, -0x1.2bac5b374dff8p-40,
                        -0x1.c69a6a161af6ep-40);
  }
}

// Im (J1(x) + i Y1(x)) sqrt(x) exp(-i x), at t = far_variable(x, 4)
template <class V>
STEPPE_FORMULA_INLINE V wave1_imag(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, -0x1.2c00dp-1, 0x1.b61844p-6, -0x1.89a18ap-8, 0x1.3c9d9ap-10,
                        -0x1.ce6b34p-13, 0x1.5cadf6p-15, -0x1.ff000ep-18);
  } else {
    return power_series(t, -0x1.2c00cf61e376fp-1, 0x1.b617970b7d759p-6, -0x1.89a327f1d2b8ep-8,
                        0x1.3cf3816e0fbd9p-10, -0x1.ce6f48e651843p-13, 0x1.4784075654689p-15,
                        -0x1.e82b15fb560bap-18, 0x1.71e6a14f57002p-20, -0x1.0c5dc283235abp-22,
                        0x1.9a36f3eb94834p-25, -0x1.45222334a7e02p-27, 0x1.c01d0f4a01fdep-30,
                        -0x1.6ecb25d58fd8dp-32, 0x1.401abb2a7b114p-34, -0x1.7ed6e3b554ec1p-37,
                        0x1.a21b5cac8bd75p-39);
  }
}

// Ai(2 t)
template <class V>
STEPPE_FORMULA_INLINE V airy_near(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.6b8c7ap-2, -0x1.0907f4p-1, -0x1.f1f14ep-29, 0x1.e4bb24p-2,
                        -0x1.6160a4p-2, 0x1.1c262ep-17, 0x1.0291bep-3, -0x1.0d6cbap-4,
                        -0x1.285178p-14, 0x1.cf884cp-7, -0x1.783c76p-8, -0x1.5ba0a4p-13,
                        0x1.9e29eep-11, -0x1.81ffbcp-13);
  } else {
    return power_series(t, 0x1.6b8c7962715b8p-2, -0x1.0907f42b70f8ap-1, 0x1.006e252f9c025p-47,
                        0x1.e4bb4c8341c89p-2, -0x1.615ff039ed816p-2, 0x1.9cc91d679a2fdp-43,
                        0x1.028606aca1d99p-3, -0x1.0d3ce7cac9368p-4, -0x1.1c6e83f61ea3bp-34,
                        0x1.cb98ef76d40bap-7, -0x1.7eea86a59aee5p-8, -0x1.c5dfde6d2a485p-34,
                        0x1.bdab64be16176p-11, -0x1.3a2fefb877324p-12, 0x1.b78944e2c32a4p-29,
                        0x1.0fa3f405075e6p-15, -0x1.4f4ddaf4682d1p-17, 0x1.2d08ca0ded684p-30,
                        0x1.c963fe65b91c3p-21, -0x1.f814c5e4b57f4p-23, -0x1.eaba1f36d100cp-29,
                        0x1.21597b2d0a619p-26, -0x1.6f1a57da727dfp-29, -0x1.33433161a4c43p-32);
  }
}

// Ai(y) y^(1/4) exp(x) with y = (3 x / 2)^(2/3), at t = far_variable(x, 1.875)
template <class V>
STEPPE_FORMULA_INLINE V airy_far(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.1da78ep-2, 0x1.002ff4p-8, -0x1.02de88p-10, 0x1.206888p-12,
                        -0x1.4a1022p-14, 0x1.85b732p-16, -0x1.22c7f2p-17, 0x1.77b7dcp-19);
  } else {
    return power_series(t, 0x1.1da78e8949307p-2, 0x1.00301f553bc7ap-8, -0x1.02d7ff8d659e6p-10,
                        0x1.20453ca3a0d75p-12, -0x1.4d7d9f9a4bb9bp-14, 0x1.8d6cf4beb0b1fp-16,
                        -0x1.e2be1e8091677p-18, 0x1.29da9406e6eecp-19, -0x1.73d8e7b20eacep-21,
                        0x1.d4f113b367563p-23, -0x1.2a03f8d7ae86dp-24, 0x1.7cda49ca834b6p-26,
                        -0x1.e9e995907b26ap-28, 0x1.443c6f17f3136p-29, -0x1.a7d3070dc433ep-31,
                        0x1.beade811577f8p-33, -0x1.19d08164c4976p-34, 0x1.8dc09fc27c449p-35,
                        -0x1.0f37b53e13541p-36);
  }
}

// Re (Ai(-y) - i Bi(-y)) y^(1/4) exp(-i x) with y = (3 x / 2)^(2/3), at t = far_variable(x, 1.875)
template <class V>
STEPPE_FORMULA_INLINE V airy_real(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, 0x1.9337f8p-2, 0x1.dffa74p-8, -0x1.75955cp-9, 0x1.d146a2p-11,
                        -0x1.e9f642p-13, 0x1.03cc0ep-14, -0x1.6fa7a2p-16, 0x1.ba731p-18);
  } else {
    return power_series(t, 0x1.9337f790919fap-2, 0x1.dffad012ffacdp-8, -0x1.7587c1aa539b1p-9,
                        0x1.d120eb60cdd67p-11, -0x1.ee87ded135057p-13, 0x1.07ef5385339dfp-14,
                        -0x1.358d94ecbbddfp-16, 0x1.66545e8684a4ap-18, -0x1.9db62395fb43dp-20,
                        0x1.0219f88e39ad4p-21, -0x1.33e5d85ffb846p-23, 0x1.763f6e5d1ea9ap-25,
                        -0x1.ec1209e4b4d99p-27, 0x1.20cc0a388084ep-28, -0x1.8f2ba1ad25e2ap-30,
                        0x1.bc0b45c4da42fp-32, -0x1.6a511215ec508p-34, 0x1.595d4a1a190ep-34,
                        -0x1.eef012ad916dcp-36);
  }
}

// Im (Ai(-y) - i Bi(-y)) y^(1/4) exp(-i x) with y = (3 x / 2)^(2/3), at t = far_variable(x, 1.875)
template <class V>
STEPPE_FORMULA_INLINE V airy_imag(V t) {
  if constexpr (kIsSingle<V>) {
    return power_series(t, -0x1.9cef7cp-2, 0x1.4e0aaep-8, -0x1.9e180ep-11, -0x1.4e046ep-15,
                        0x1.0f9a18p-14, -0x1.96ca6cp-16, 0x1.72dfeap-17, -0x1.0a7f2p-18);
  } else {
    return power_series(t, -0x1.9cef7a8db1069p-2, 0x1.4e0a6d5ef6fe3p-8, -0x1.9e4eeab81d928p-11,
                        -0x1.4c5e97516d148p-15, 0x1.16d7e7c467f1fp-14, -0x1.a24eb2ed89096p-16,
                        0x1.20cd8af68a2edp-17, -0x1.a0e7a6edbcbbfp-19, 0x1.0a2f7a8fde53ep-20,
                        -0x1.5b04cfa06f5eep-22, 0x1.dd512f4e2f61p-24, -0x1.2442df81f5abfp-25,
                        0x1.8e609f2f7d29bp-27, -0x1.0fc2ea929dbfp-28, 0x1.4304f99916a4fp-30,
                        -0x1.b0780965e6b3cp-32, 0x1.aeef4dc4cd9d3p-34, -0x1.1fd54b4f0a311p-34,
                        0x1.0f255023366e2p-35);
  }
}

}  // namespace steppe::detail::math
