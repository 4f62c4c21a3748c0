/* Decodes DEFLATE (RFC 1951), in which the build embeds text. It checks nothing, so it is only for
 * the library's own data. */
#ifndef TSM_BASE_INFLATE_H
#define TSM_BASE_INFLATE_H

/* `result` has room for all that `stream` holds. */
void tsm_inflate(char *result, const unsigned char *stream);

#endif
