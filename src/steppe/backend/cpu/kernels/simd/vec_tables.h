#pragma once

// Written by scripts/fit_polynomials.py. A constant is the sum of its parts, and a
// polynomial starts from its constant term.
namespace steppe::detail::cpu::STEPPE_SIMD {

template <class T>
struct Tables;

template <>
struct Tables<float> {
  static constexpr float kLn2[] = {0x1.62e43p-1, -0x1.05c61p-29};
  static constexpr float kLog2OfE[] = {0x1.715476p+0, 0x1.4ae0cp-26};
  static constexpr float kLog10OfE[] = {0x1.bcb7b2p-2, -0x1.5b235ep-27};
  static constexpr float kLog10Of2[] = {0x1.344136p-2, -0x1.ec10cp-27};
  static constexpr float kThird[] = {0x1.555556p-2, -0x1.555556p-27};
  static constexpr float kHalfPi[] = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
  // exp(r) = 1 + r + r^2 P(r), within 0.24 * 2^-24
  static constexpr float kExp[] = {0x1.fffffep-2, 0x1.5554aep-3, 0x1.555724p-5, 0x1.1228e8p-7,
                                   0x1.6b635cp-10};
  // log(1 + f) = f + f^2 P(f), within 0.57 * 2^-24
  static constexpr float kLog[] = {-0x1p-1,        0x1.555702p-2, -0x1.00028ap-2, 0x1.98cb14p-3,
                                   -0x1.53b8c6p-3, 0x1.3231d6p-3, -0x1.22c28p-3,  0x1.5c7068p-4};
  // atanh(s) = s + s^3 / 3 + s^5 P(s^2), within 0.01 * 2^-24
  static constexpr float kAtanh[] = {0x1.999a02p-3, 0x1.2451d4p-3, 0x1.dfbd04p-4};
  // atan(r) = r + r^3 P(r^2), up to 1, within 0.34 * 2^-24
  static constexpr float kAtan[] = {-0x1.5554cap-2, 0x1.99759cp-3, -0x1.22ef6ap-3, 0x1.b40856p-4,
                                    -0x1.338896p-4, 0x1.5dbd24p-5, -0x1.06f59p-6,  0x1.747062p-9};
  // asin(r) = r + r^3 P(r^2), up to 1 / 2, within 0.08 * 2^-24
  static constexpr float kAsin[] = {0x1.5555c8p-3, 0x1.330246p-4, 0x1.747212p-5, 0x1.8caecep-6,
                                    0x1.58f46p-5};
  // sin(r) = r + r^3 P(r^2), up to pi / 2, within 0.16 * 2^-24
  static constexpr float kWideSin[] = {-0x1.555548p-3, 0x1.110e3ep-7, -0x1.9f5528p-13,
                                       0x1.5c46fcp-19};
  // sin(r) = r + r^3 P(r^2), within 0.10 * 2^-24
  static constexpr float kSin[] = {-0x1.55553ep-3, 0x1.11048ep-7, -0x1.986686p-13};
  // cos(r) = 1 + r^2 P(r^2), within 0.00 * 2^-24
  static constexpr float kCos[] = {-0x1p-1, 0x1.555544p-5, -0x1.6c08d2p-10, 0x1.99062p-16};
  // erf(x) = x + x P(x^2), up to 1, within 0.69 * 2^-24
  static constexpr float kErfNear[] = {0x1.06eba2p-3,  -0x1.81267p-2, 0x1.ce08aap-4,
                                       -0x1.b59cd2p-6, 0x1.422988p-8, -0x1.26e382p-11};
  // erf(x) = 1 - exp(P(x - 1)), from 1, within 0.45 * 2^-24
  static constexpr float kErfFar[] = {-0x1.d97fc2p+0, -0x1.51c94cp+1, -0x1.afbed2p-1,
                                      -0x1.4f72bap-5, 0x1.24cdf2p-7,  -0x1.248592p-10};
  // ncdf(-x) = exp(-x^2 / 2) (1 / 2 + x P(x)), up to 6, within 0.23 * 2^-24
  static constexpr float kNormalTail[] = {-0x1.98841ap-2, 0x1.fff73p-3,    -0x1.101b5cp-3,
                                          0x1.fcb354p-5,  -0x1.a6465ep-6,  0x1.31e1ccp-7,
                                          -0x1.727094p-9, 0x1.61a276p-11,  -0x1.f18cbcp-14,
                                          0x1.db3c0ep-17, -0x1.0f741cp-20, 0x1.1559c4p-25};
  // The 2 parts of 2 / pi, each for 8 runs of exponents.
  static constexpr double kQuadrants[] = {
      0x1.45f306dc9c883p-1,   0x1.45f306dc9c883p-1,   -0x1.9f246c6efab58p-14,
      0x1.b9391054a7f0ap-26,  0x1.1054a7f09d5f4p-42,  0x1.4fe13abe8fa9ap-59,
      0x1.3abe8fa9a6eep-75,   -0x1.70565911f924fp-91, -0x1.6b01ec5417056p-55,
      -0x1.6b01ec5417056p-55, -0x1.ec54170565912p-71, -0x1.505c1596447e5p-81,
      0x1.f534ddc0db629p-96,  0x1.bb81b6c52b328p-113, 0x1.b6c52b3278872p-129,
      0x1.2b3278872084p-145};
};

template <>
struct Tables<double> {
  static constexpr double kLn2[] = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
  static constexpr double kLog2OfE[] = {0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56};
  static constexpr double kLog10OfE[] = {0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57};
  static constexpr double kLog10Of2[] = {0x1.34413509f79ffp-2, -0x1.9dc1da994fd21p-59};
  static constexpr double kThird[] = {0x1.5555555555555p-2, 0x1.5555555555555p-56};
  static constexpr double kHalfPi[] = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54,
                                       -0x1.f1976b7ed8fbcp-110};
  // exp(r) = 1 + r + r^2 P(r), within 0.17 * 2^-53
  static constexpr double kExp[] = {
      0x1.0000000000005p-1,  0x1.555555555553dp-3,  0x1.55555555520f4p-5,  0x1.1111111118213p-7,
      0x1.6c16c17f39981p-10, 0x1.a01a01798ab29p-13, 0x1.a019a677bf8e8p-16, 0x1.71de7e3f1bf17p-19,
      0x1.28a2c0e91cee8p-22, 0x1.ae7b03344ef6ap-26};
  // log(1 + f) = f + f^2 P(f), within 0.52 * 2^-53
  static constexpr double kLog[] = {
      -0x1.ffffffffffff1p-2, 0x1.55555555551adp-2, -0x1.0000000001b06p-2, 0x1.9999999a32093p-3,
      -0x1.55555553efe1ap-3, 0x1.249248dffad43p-3, -0x1.00000016e32fcp-3, 0x1.c71c8fa501ea6p-4,
      -0x1.9999b4672c295p-4, 0x1.74598b314a673p-4, -0x1.554ed2e01a7p-4,   0x1.3b4fe70d127fdp-4,
      -0x1.2536a35911e0bp-4, 0x1.0f05c89b70503p-4, -0x1.ef98efb8d28p-5,   0x1.ec3bb06ebddccp-5,
      -0x1.15daa3835f464p-4, 0x1.fdc3467fe84cfp-5, -0x1.c12f9be378eacp-6};
  // atanh(s) = s + s^3 / 3 + s^5 P(s^2), within 0.08 * 2^-53
  static constexpr double kAtanh[] = {
      0x1.9999999999b45p-3, 0x1.2492492455c45p-3, 0x1.c71c722fe9c04p-4, 0x1.745ce91f64196p-4,
      0x1.3b1f0bfa55e53p-4, 0x1.0f7d3fea09204p-4, 0x1.0e598b7c7aefep-4};
  // atan(r) = r + r^3 P(r^2), up to 1, within 0.31 * 2^-53
  static constexpr double kAtan[] = {
      -0x1.555555555541ap-2,  0x1.9999999980c54p-3,  -0x1.2492491f00d45p-3, 0x1.c71c707e39cbdp-4,
      -0x1.745d00489bd71p-4,  0x1.3b129f8d3ac9fp-4,  -0x1.1108135f59fabp-4, 0x1.e17286e0dc9d3p-5,
      -0x1.ad1d3c54bf2d9p-5,  0x1.7ea4ed9c4deffp-5,  -0x1.4eb75e17df564p-5, 0x1.16206c65d806dp-5,
      -0x1.a499fbade7921p-6,  0x1.1397e6863be52p-6,  -0x1.291161f6fd573p-7, 0x1.f0e78059cda5ep-9,
      -0x1.2aced437a67e3p-10, 0x1.c824eb3657937p-13, -0x1.4a2bb05843febp-16};
  // asin(r) = r + r^3 P(r^2), up to 1 / 2, within 0.14 * 2^-53
  static constexpr double kAsin[] = {
      0x1.5555555555399p-3, 0x1.333333336d0c6p-4, 0x1.6db6db438bf1dp-5,  0x1.f1c72bdb3836fp-6,
      0x1.6e89fd4d337c6p-6, 0x1.1c6b575742861p-6, 0x1.c70876a6feda2p-7,  0x1.8e7ce740fc94ep-7,
      0x1.ae2946e15bc09p-8, 0x1.3e5cdb40af60fp-6, -0x1.075a90079030dp-6, 0x1.04975b2137fa3p-5};
  // sin(r) = r + r^3 P(r^2), within 0.08 * 2^-53
  static constexpr double kSin[] = {-0x1.555555555553ap-3,  0x1.111111110e284p-7,
                                    -0x1.a01a01996eb3ep-13, 0x1.71de33443097cp-19,
                                    -0x1.ae5cbcf28aeb4p-26, 0x1.5d1c1c755b196p-33};
  // cos(r) = 1 + r^2 P(r^2), within 0.00 * 2^-53
  static constexpr double kCos[] = {-0x1p-1,
                                    0x1.555555555553fp-5,
                                    -0x1.6c16c16c13773p-10,
                                    0x1.a01a019a44df7p-16,
                                    -0x1.27e4f65d07dacp-22,
                                    0x1.1ee8d4a769e3ep-29,
                                    -0x1.8f23efc71a6ddp-37};
  // erf(x) = x + x P(x^2), up to 1, within 0.12 * 2^-53
  static constexpr double kErfNear[] = {
      0x1.06eba8214db68p-3,  -0x1.812746b0379b1p-2,  0x1.ce2f21a04082ep-4,  -0x1.b82ce311eba5fp-6,
      0x1.565bccf79918cp-8,  -0x1.c02db00a4932ep-11, 0x1.f9a2b66c1a28p-14,  -0x1.f4ca130bd4b37p-17,
      0x1.b97dc7cd14904p-20, -0x1.5bfb9f8386962p-23, 0x1.d6d1129df1c7dp-27, -0x1.aadfed8c5cab7p-31};
  // erf(x) = 1 - exp(P(x - 1)), from 1, within 0.31 * 2^-53
  static constexpr double kErfFar[] = {
      -0x1.d97fbf27aa2a2p+0, -0x1.51c9b0006c197p+1,  -0x1.afabc11a31f28p-1,  -0x1.5477f090a9248p-5,
      0x1.48c9d1fe2e87ep-7,  -0x1.033f343297aabp-9,  0x1.f1a6ba3964f41p-13,  0x1.b9ff7a76b287bp-16,
      -0x1.c9e6398464cep-16, 0x1.48e15b3d913d4p-17,  -0x1.2fbc341b6c432p-19, 0x1.43bd225c2e409p-22,
      0x1.9c73a823c9c71p-28, -0x1.c865a36a54303p-27, 0x1.a8bb91098d0b3p-29,  -0x1.80e790955af2p-32,
      0x1.26ca54fba8a8bp-36};
  // The 4 parts of 2 / pi, each for 64 runs of exponents.
  static constexpr double kQuadrants[] = {0x1p-51,
                                          0x1.45f4p-36,
                                          0x1.45f306dcp-20,
                                          0x1.45f306dc9c88p-4,
                                          -0x1.9f246c6efab58p-1,
                                          0x1.c9c882a53f84ep+0,
                                          0x1.054a7f09d5f48p-1,
                                          0x1.3f84eafa3ea6ap+0,
                                          0x1.d5f47d4d37704p-1,
                                          -0x1.c1596447e493ap+0,
                                          -0x1.6447e493ad4cep+0,
                                          0x1.b6c52b327888p-4,
                                          0x1.4acc9e21c821p-2,
                                          -0x1.b0ef1bef806bcp-1,
                                          0x1.c820ff28b1d6p-2,
                                          0x1.fe5163abdebcp-3,
                                          -0x1.d38a84288753cp+0,
                                          0x1.7bd778ac36e48p+0,
                                          -0x1.0ea79236e4718p-1,
                                          0x1.b7246e3a424ep-3,
                                          0x1.1b8e909374b8p-1,
                                          -0x1.6f6c8b47fe6dcp-1,
                                          0x1.ba5c00c925dd4p+0,
                                          0x1.924bba82748p-9,
                                          0x1.25dd413a3243ap+0,
                                          0x1.413a32439fc3cp+0,
                                          -0x1.cdbc603c429c6p+0,
                                          -0x1.80f10a71a76bp-2,
                                          -0x1.0a71a76b2c608p-2,
                                          -0x1.a76b2c608bbfp-2,
                                          0x1.34e7dd1046beap+0,
                                          -0x1.177dca0ad145p-3,
                                          0x1.1afa975da2428p-2,
                                          -0x1.5a28976f62cc8p+0,
                                          -0x1.2edec598e3f64p-1,
                                          0x1.3a671c09ad17cp-1,
                                          -0x1.c7eca5d040df8p-2,
                                          0x1.ad17df904e648p-1,
                                          -0x1.037d8cdc538cp-4,
                                          0x1.3991d6398353p-3,
                                          -0x1.c538cf9598c16p+0,
                                          -0x1.9f2b3182d8dfp-1,
                                          -0x1.98c16c6f740e8p+0,
                                          -0x1.6c6f740e8840ep+0,
                                          0x1.17e2ef7e4a0ecp-1,
                                          0x1.77bf250763ff2p+0,
                                          -0x1.b5f13801dap-1,
                                          -0x1.3801da00087e8p-1,
                                          -0x1.da00087e99fcp-1,
                                          -0x1.0fd33f808688p-6,
                                          0x1.6603fbcbc462cp-1,
                                          0x1.fde5e2316b414p+0,
                                          0x1.e2316b414da3ep+0,
                                          0x1.6b414da3eda6cp+0,
                                          0x1.4da3eda6cfd9ep+0,
                                          -0x1.25930261b06ap-4,
                                          -0x1.30261b069ec92p+0,
                                          0x1.e4f96136e9e8cp+0,
                                          0x1.6136e9e8c7ecep+0,
                                          -0x1.161738132c34p+0,
                                          0x1.8fd9a797fa8b4p-1,
                                          0x1.a797fa8b5d4ap-1,
                                          -0x1.5d28ad84538p-7,
                                          0x1.aea4f758fd7ccp+0,
                                          -0x1.7419f246c6efbp-53,
                                          -0x1.f246c6efab581p-53,
                                          0x1.391054a7f09d6p-53,
                                          0x1.529fc2757d1f5p-55,
                                          -0x1.ec54170565912p-58,
                                          0x1.5f47d4d377037p-53,
                                          -0x1.596447e493ad5p-56,
                                          -0x1.11f924eb53362p-54,
                                          -0x1.24eb53361de38p-54,
                                          -0x1.a99b0ef1bef8p-53,
                                          0x1.e21c820ff28b2p-54,
                                          -0x1.bef806ba71508p-53,
                                          -0x1.ae9c5421443aap-59,
                                          0x1.8eaf7aef1586ep-53,
                                          -0x1.0a21d4f246dc9p-54,
                                          -0x1.d4f246dc8e2dfp-54,
                                          -0x1.236e4716f6c8bp-53,
                                          0x1.b8e909374b802p-53,
                                          0x1.09374b801924cp-53,
                                          -0x1.68ffcdb688afbp-54,
                                          0x1.924bba8274648p-57,
                                          0x1.77504e8c90e7fp-54,
                                          0x1.3a32439fc3bd6p-56,
                                          -0x1.b78c0788538d4p-53,
                                          -0x1.e214e34ed658cp-59,
                                          -0x1.4e34ed658c117p-55,
                                          -0x1.3b5963045df73p-53,
                                          -0x1.63045df7282b4p-53,
                                          -0x1.77dca0ad144bbp-55,
                                          0x1.afa975da24275p-54,
                                          0x1.75da24274ce38p-54,
                                          0x1.1213a671c09adp-53,
                                          -0x1.6638fd94ba082p-55,
                                          0x1.c09ad17df904ep-53,
                                          -0x1.2e8206fb19b8ap-53,
                                          0x1.f904e64758e61p-53,
                                          0x1.cc8eb1cc1a99dp-54,
                                          -0x1.4e33e566305b2p-54,
                                          -0x1.f2b3182d8dee8p-53,
                                          0x1.cfa4e422fc5dfp-54,
                                          -0x1.8dee81d1081b6p-53,
                                          0x1.7e2ef7e4a0ec8p-53,
                                          -0x1.081b5f13801dap-53,
                                          0x1.41d8ffc4bffefp-54,
                                          0x1.ff897ffde0598p-55,
                                          -0x1.a00087e99fc04p-53,
                                          -0x1.0fd33f8086877p-54,
                                          -0x1.9fc04343b9d29p-53,
                                          -0x1.0d0ee74a5f593p-55,
                                          0x1.18b5a0a6d1f6dp-55,
                                          0x1.6829b47db4dap-53,
                                          0x1.b47db4d9fb3cap-53,
                                          0x1.b4d9fb3c9f2c2p-53,
                                          0x1.fb3c9f2c26dd4p-53,
                                          0x1.3e584dba7a32p-54,
                                          0x1.36e9e8c7ecd3dp-56,
                                          0x1.3d18fd9a797fbp-53,
                                          0x1.fb34f2ff516bbp-54,
                                          -0x1.8680574a2b611p-53,
                                          -0x1.5d28ad8453814p-55,
                                          0x1.d49eeb1faf97cp-53,
                                          -0x1.14e050683a131p-53,
                                          -0x1.41a0e84c2f8c6p-55,
                                          -0x1.d0985f18c10ebp-56,
                                          0x1.29fc2757d1f53p-107,
                                          0x1.3abe8fa9a6eep-110,
                                          -0x1.70565911f924fp-110,
                                          0x1.a6ee06db14acdp-110,
                                          0x1.b6c52b3278872p-116,
                                          -0x1.3ad4cd8778df8p-108,
                                          0x1.93c439041fe51p-111,
                                          0x1.0e4107f9458ebp-109,
                                          0x1.07f9458eaf7afp-109,
                                          -0x1.ae9c5421443aap-107,
                                          -0x1.508510ea79237p-109,
                                          -0x1.443a9e48db91cp-107,
                                          0x1.b7246e3a424ddp-115,
                                          -0x1.b7238b7b645a4p-108,
                                          0x1.d2126e9700325p-110,
                                          0x1.374b801924bbbp-109,
                                          -0x1.1ff9b6d115f63p-107,
                                          -0x1.b6d115f62e6dep-107,
                                          -0x1.15f62e6de301ep-107,
                                          -0x1.736f180f10a72p-110,
                                          0x1.cfe1deb1cb12ap-111,
                                          0x1.deb1cb129a73fp-111,
                                          0x1.cb129a73ee882p-111,
                                          0x1.29a73ee88235fp-107,
                                          -0x1.177dca0ad144cp-115,
                                          -0x1.f7282b4512edfp-109,
                                          0x1.f52ebb4484e9ap-107,
                                          -0x1.44bb7b16638fep-107,
                                          -0x1.ec598e3f652e8p-109,
                                          -0x1.8e3f652e8207p-109,
                                          0x1.35a2fbf209cc9p-110,
                                          0x1.7df904e64758ep-109,
                                          0x1.04e64758e60d5p-109,
                                          0x1.91d639835339fp-107,
                                          -0x1.c67cacc60b638p-107,
                                          -0x1.598c16c6f740fp-108,
                                          -0x1.6c6f740e8840ep-112,
                                          0x1.08bf177bf2507p-108,
                                          -0x1.d1081b5f13802p-109,
                                          -0x1.b5f13801da001p-113,
                                          0x1.d8ffc4bffef03p-110,
                                          -0x1.da00087e99fcp-113,
                                          -0x1.0fd33f8086877p-118,
                                          0x1.6603fbcbc462dp-113,
                                          0x1.fde5e2316b415p-112,
                                          -0x1.a1dce94beb25cp-108,
                                          -0x1.d297d64b824b2p-109,
                                          -0x1.f592e092c9813p-107,
                                          0x1.f6d367ecf27cbp-111,
                                          0x1.b3f6793e584dcp-110,
                                          -0x1.30d834f648b0cp-107,
                                          -0x1.a7b24585ce04dp-110,
                                          0x1.b74f463f669e6p-107,
                                          -0x1.738132c3402bap-108,
                                          -0x1.32c3402ba515bp-108,
                                          -0x1.00ae9456c229cp-110,
                                          -0x1.d28ad84538142p-107,
                                          -0x1.b08a7028341d1p-108,
                                          -0x1.38141a0e84c3p-107,
                                          -0x1.a0e84c2f8c608p-111,
                                          0x1.7b3d0739f78a5p-107,
                                          0x1.0739f78a5292fp-107,
                                          -0x1.0eb5ada2b2809p-112,
                                          -0x1.6b68aca025027p-110,
                                          0x1.377036d8a5665p-161,
                                          0x1.b6c52b3278872p-164,
                                          0x1.2b3278872084p-164,
                                          -0x1.8778df7c035d4p-164,
                                          0x1.07f9458eaf7afp-173,
                                          0x1.fe5163abdebbcp-163,
                                          0x1.8eaf7aef1586ep-165,
                                          -0x1.0a21d4f246dc9p-166,
                                          -0x1.d4f246dc8e2dfp-166,
                                          0x1.b7246e3a424ddp-163,
                                          0x1.b8e909374b802p-165,
                                          -0x1.6f6c8b47fe6dbp-161,
                                          0x1.700324977504fp-170,
                                          0x1.924bba8274648p-169,
                                          -0x1.a22bec5cdbc6p-164,
                                          -0x1.f62e6de301e21p-163,
                                          0x1.921cfe1deb1cbp-163,
                                          -0x1.80f10a71a76b3p-162,
                                          -0x1.0a71a76b2c609p-162,
                                          0x1.62534e7dd1047p-164,
                                          -0x1.63045df7282b4p-165,
                                          -0x1.77dca0ad144bbp-167,
                                          0x1.afa975da24275p-166,
                                          0x1.4baed1213a672p-161,
                                          0x1.213a671c09ad1p-169,
                                          0x1.d338e04d68bfp-164,
                                          -0x1.c7eca5d040df6p-162,
                                          0x1.ad17df904e647p-161,
                                          -0x1.037d8cdc538dp-164,
                                          0x1.3991d63983534p-163,
                                          -0x1.4e33e566305b2p-166,
                                          0x1.835339f49c846p-163,
                                          -0x1.8c16c6f740e88p-164,
                                          0x1.272117e2ef7e5p-161,
                                          0x1.17e2ef7e4a0ecp-161,
                                          0x1.defc941d8ffc5p-162,
                                          0x1.41d8ffc4bffefp-166,
                                          0x1.8ffc4bffef02dp-162,
                                          0x1.2fffbc0b301fep-164,
                                          0x1.e05980fef2f12p-167,
                                          -0x1.9fc04343b9d29p-165,
                                          -0x1.0d0ee74a5f593p-167,
                                          -0x1.d297d64b824b2p-173,
                                          0x1.a0a6d1f6d367fp-167,
                                          -0x1.2e092c98130d8p-167,
                                          -0x1.25930261b069fp-164,
                                          -0x1.8130d834f648bp-163,
                                          -0x1.b069ec9161738p-164,
                                          0x1.36e9e8c7ecd3dp-168,
                                          -0x1.61738132c3403p-164,
                                          0x1.8fd9a797fa8b6p-161,
                                          0x1.3cbfd45aea4f7p-164,
                                          -0x1.5d28ad8453814p-167,
                                          -0x1.456c229c0a0dp-162,
                                          -0x1.14e050683a131p-165,
                                          -0x1.41a0e84c2f8c6p-167,
                                          0x1.7c5ecf41ce7dep-161,
                                          0x1.9e839cfbc5295p-162,
                                          0x1.ce7de294a4baap-161,
                                          -0x1.d6b5b45650128p-165,
                                          0x1.497535fdafd89p-162,
                                          -0x1.65012813b81cbp-161,
                                          -0x1.0277039517bd5p-166,
                                          -0x1.c0e545ef53f9ap-164};
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD
