// SPDX-License-Identifier: GPL-2.0
/* Recognise the few instructions that matter to the counter. */

#include "decode.h"

#include <stdbool.h>
#include <string.h>

#include "../../workloads/marker.h"

static bool is_prefix(uint8_t byte)
{
	static const uint8_t legacy[] = { 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65,
					  0x66, 0x67, 0xf0, 0xf2, 0xf3 };

	return (byte & 0xf0) == 0x40 || memchr(legacy, byte, sizeof(legacy));
}

static enum kind decode_two_byte_opcode(const uint8_t *bytes, size_t size)
{
	uint32_t displacement;

	if (size == 3 && bytes[1] == 0xae && bytes[2] == 0xe8)
		return KIND_LFENCE;
	if (size != 7 || bytes[1] != 0x1f || bytes[2] != 0x80)
		return KIND_OTHER;

	memcpy(&displacement, bytes + 3, sizeof(displacement));
	if (displacement == MARKER_START)
		return KIND_START;
	return displacement == MARKER_STOP ? KIND_STOP : KIND_OTHER;
}

enum kind decode(const uint8_t *bytes, size_t size)
{
	bool repeated = false;
	unsigned int operation;

	for (; size > 1 && is_prefix(*bytes); bytes++, size--)
		repeated |= *bytes == 0xf2 || *bytes == 0xf3;

	switch (*bytes) {
	case 0x0f:
		return decode_two_byte_opcode(bytes, size);
	case 0x6c ... 0x6f:
	case 0xa4 ... 0xa7:
	case 0xaa ... 0xaf:
		return repeated ? KIND_REPEATED : KIND_OTHER;
	case 0xc2:
	case 0xc3:
		return KIND_RETURN;
	case 0xcf:
		return KIND_IRET;
	case 0xff:
		/* ModRM's reg field: 2 is a near call and 4 a near jump. */
		operation = size > 1 ? bytes[1] >> 3 & 7 : 0;
		if (operation == 2 || operation == 4)
			return KIND_INDIRECT;
		return KIND_OTHER;
	default:
		return KIND_OTHER;
	}
}
