// Made-up EMS records. Their ids and their filling are pseudo-random, so that they compress no better than real ones.
import { createHash } from 'node:crypto';

const KINDS = [
  ['LUN.offline', 'notice'],
  ['LUN.online', 'notice'],
  ['monitor.volume.nearlyFull', 'error'],
  ['monitor.volume.full', 'alert'],
  ['wafl.scan.done', 'informational'],
];
const WORDS = 'volume aggregate snapshot policy node port disk shelf mirror transfer failed is on of the for state'.split(' ');

/** @param {string} seed @param {number} length */
const noise = (seed, length) => createHash('shake128', { outputLength: length }).update(seed).digest();

/**
 * An event whose body, as JSON, is about `size` bytes.
 * @param {number} index
 * @param {number} size
 * @param {boolean} map whether the body is an AMQP map, and not JSON text
 */
export function emsMessage(index, size, map) {
  const [name, severity] = KINDS[index % KINDS.length];
  const node = `east-0${1 + (index % 4)}`;
  const whole = {
    node: { name: node, uuid: noise(node, 16).toString('hex') },
    time: new Date(1.8e12 + index * 1000).toISOString(),
    parameters: [
      { name: 'object_uuid', value: noise(`object ${index}`, 16).toString('hex') },
      { name: 'percent_full_blocks', value: String(index % 100) },
    ],
  };
  const record = { index, message: { name, severity }, ...(size > 400 && whole), log_message: '' };
  const room = Math.max(0, size - JSON.stringify(record).length);
  const words = [...noise(`words ${index}`, Math.ceil(room / 3))].map((byte) => (byte < 200 ? WORDS[byte % WORDS.length] : byte * 7));
  record.log_message = words.join(' ').slice(0, room);
  return { application_properties: { severity, name, node, index }, body: map ? record : JSON.stringify(record) };
}
