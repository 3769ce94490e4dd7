/** A refusal, in the server's words. */
export class ServiceError extends Error {
  /**
   * @param {string} message
   * @param {number} status the HTTP status of the same meaning, or 0 if the server was not reached
   * @param {string | null} [field] the part of the request at fault, such as `link.snr_db`
   */
  constructor(message, status, field = null) {
    super(message);
    this.name = "ServiceError";
    this.status = status;
    this.field = field;
  }

  /** Whether trying again may help. */
  get passing() {
    return this.status === 0 || this.status >= 500;
  }
}
