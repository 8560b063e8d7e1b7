"""Telegram and WhatsApp: admins set them up, and each person links their own account."""
