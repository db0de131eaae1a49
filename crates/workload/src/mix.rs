//! The only pseudo-random number generator. Data, checksums and seeded choices all derive from it,
//! so that a subject in another language can reproduce them in a few lines.

/// Hashes `number` with the SplitMix64 mixing function.
#[inline]
pub fn mix(number: u64) -> u64 {
    let mut bits = number.wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
