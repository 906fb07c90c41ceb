// A sort key has a value's rank above its column, so that no two in a row are equal and ties keep their order.
#define Key uint64_t
POINTER(Keys, Key, 8);

const Key LAST_KEY = ~0ul;

// A word that rises with `value`, or falls with it.
uint rank_of(float value, bool descending) {
    uint bits = floatBitsToUint(value), rising = bits ^ (uint(int(bits) >> 31) | 0x80000000u);
    return descending ? ~rising : rising;
}

float value_of(uint rank, bool descending) {
    uint rising = descending ? ~rank : rank;
    return uintBitsToFloat(rising ^ (uint(int(~rising) >> 31) | 0x80000000u));
}

Key sort_key(uint rank, uint column) { return packUint2x32(uvec2(column, rank)); }

// Writes the key to a tensor of keys, or its column to one of I32.
void store_key(Tensor dst, bool whole_key, uvec4 index, Key key) {
    if (whole_key) Keys(element_address(dst, index)).v = key;
    else U32(element_address(dst, index)).v = uint(key);
}
